"""What does `best` hand over for a model that generates, and does that hold on other inputs in another program?"""

import csv
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scipy.io import wavfile
from scipy.signal import resample_poly

from benchmarks import trials
from benchmarks.real_data import HELD_OUT, REVIEWS
from benchmarks.rows import Figure, Row

Found = list[dict[str, Any]]

CHAT, WHISPER, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny", "google-t5/t5-small"
# Each with the least speedup, and the most seconds.
SEARCHES = (
    (CHAT, ("limit.kl=0.02",), 6, 300),
    (CHAT, (), 3, None),
    (WHISPER, ("limit.metric_drop=0.01",), 3, None),
    (T5, ("limit.kl=0.02",), 3, None),
)
PROMPTS, CLIPS, OTHER_CLIPS = 48, 200, 100
RATE = 16_000
VOICES = ("en-us", "en-gb", "en-us+f3", "en-gb-x-rp+m3")


def sentences(file: Path, count: int) -> list[str]:
    texts = [row["text"] for row in csv.DictReader(file.read_text().splitlines()) if len(row["text"].split()) > 8]
    return texts[:: len(texts) // count][:count]


def speak(texts: list[str], folder: Path) -> Path:
    """A synthesizer's voice is harder for Whisper than a person's."""
    if not shutil.which("espeak-ng"):
        raise SystemExit("Install espeak-ng, which speaks the clips.")
    folder.mkdir()
    for number, text in enumerate(texts):
        clip = folder / f"{number}.wav"
        subprocess.run(
            ["espeak-ng", "-v", VOICES[number % len(VOICES)], "-s", "150", "-w", clip, "--", text], check=True
        )
        rate, samples = wavfile.read(clip)  # at Whisper's rate, since two resamplers would give it other sounds
        wavfile.write(clip, RATE, resample_poly(samples / 2**15, RATE, rate).astype("float32"))
        clip.with_suffix(".txt").write_text(text)
    return folder


def datasets(name: str, folder: Path) -> list[Path]:
    """One for the search, and one for the other program."""
    if name == CHAT:
        return [trials.HERE / "data/chat.jsonl", trials.HERE / "data/chat_held_out.jsonl"]
    if name == WHISPER:
        return [
            speak(sentences(REVIEWS, CLIPS), folder / "clips"),
            speak(sentences(HELD_OUT, OTHER_CLIPS), folder / "others"),
        ]
    for file in REVIEWS, HELD_OUT:
        lines = (f"translate English to German: {text}\n" for text in sentences(file, PROMPTS))
        (folder / f"{file.stem}.txt").write_text("".join(lines))
    return [folder / f"{file.stem}.txt" for file in (REVIEWS, HELD_OUT)]


def _trial(number: int) -> Found:
    name, limit, *_ = SEARCHES[number]
    with tempfile.TemporaryDirectory() as folder:
        own, other = datasets(name, Path(folder))
        model = "model=hf", f"model.name={name}", "model.pretrained=true", f"model.dataset={own}"
        results, seconds = trials.best(Path(folder), *model, "task=generate", *limit)
        command = [sys.executable, str(trials.HERE / "plain_generators.py"), f"{folder}/out/best", name, str(other)]
        used = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    winner = next(cell for cell in results["cells"] if cell["id"] == results["best"]["cell"])
    found = {"name": winner["name"], "evaluation": winner["evaluation"], "speedup": results["best"]["speedup"]}
    return [found | used | {"search": number, "seconds": seconds}]


def _summarize(found: Found) -> Iterator[Figure]:
    for one in found:
        name, limit, least, most_s = SEARCHES[one["search"]]
        speedup, stated = one["speedup"], one["evaluation"]
        measured = f"{one['name']}, {speedup['value']:.2f} [{speedup['low']:.2f}, {speedup['high']:.2f}]"
        yield Figure(" ".join([name, *limit]), measured, f"{least}×", speedup["value"] >= least)
        yield Figure(
            "the command", f"{one['seconds']:.0f} s", f"{most_s} s", one["seconds"] <= most_s if most_s else None
        )
        yield Figure("in a plain program, over eager", f"{one['over_eager']:.2f}")
        yield Figure("over its library's plain loop", f"{one['over_plain']:.3f}", "0.95", one["over_plain"] >= 0.95)
        if stated and stated["name"] in one:
            loss, interval = one[stated["name"]], f"{stated['drop']:.4f} [{stated['low']:.4f}, {stated['high']:.4f}]"
            yield Figure(
                "its loss on other inputs", f"{loss:.4f}", f"in {interval}", stated["low"] <= loss <= stated["high"]
            )
        else:
            yield Figure("other inputs with eager's text", f"{one['same_texts']:.0%}", "all", one["same_texts"] == 1)
        if "with_loops" in one:
            yield Figure("the same, counting all of eager's loops", f"{one['with_loops']:.4f}")


ROWS = {"generators": Row(_trial, _summarize, trials=len(SEARCHES), short_trials=1)}
