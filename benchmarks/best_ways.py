"""What do `best` and the ways that it tries gain on real models, and does what it hands over gain as much?"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import trials
from benchmarks.rows import Figure, Row

Found = list[dict[str, Any]]

MINILM = "model=hf", "model.name=sentence-transformers/all-MiniLM-L6-v2", "model.pretrained=true"
DISTILBERT = (
    "model=hf",
    "model.name=distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "model.pretrained=true",
)
TIME_S = 120
PLAIN = trials.HERE / "plain_recipe.py"
TINY = "model=custom", f"model.factory={PLAIN}:Tiny", f"model.inputs={PLAIN}:tiny_inputs", "batch_size=1"
LIMITS = (), ("limit.error=0.25",)
WAYS = (
    (*MINILM, "mode=eager,onnx", "quantize=none,int8,int8_weights"),
    (*MINILM, "dtype=auto,bfloat16", "attention=auto,eager"),
    ("model=resnet18", "mode=compile", "mode.freezing=false,true"),
)


def _best(folder: str, *overrides: str) -> dict[str, Any]:
    results, seconds = trials.best(Path(folder), *overrides)
    best, cells = results["best"], {cell["id"]: cell for cell in results["cells"]}
    winner, tied = cells[best["cell"]], [cells[id_]["name"] for id_ in best["tied"]]
    return _outcome(winner) | best["speedup"] | {"tied": tied, "seconds": seconds}


def _outcome(cell: dict[str, Any]) -> dict[str, Any]:
    error, share = (cell["deviation"] or {}).get("error"), cell["facts"]["quantized_share"]
    return {"name": cell["name"], "error": error, "share": share, **(cell["speedup"] or {})}


def _against_a_plain_program(name: str, *model: str) -> Found:
    with tempfile.TemporaryDirectory() as folder:
        found = _best(folder, *model)
        plain = subprocess.check_output([sys.executable, PLAIN, "out/best/best.py", name], cwd=folder)
        return [found | {"plain": float(plain)} | (_start_elsewhere(Path(folder)) if name == "resnet18" else {})]


def _start_elsewhere(folder: Path) -> dict[str, Any]:
    """The folder moved, in a new environment with only its requirements."""
    moved = (folder / "out/best").rename(folder / "moved")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", moved / "requirements.txt"], check=True)
    started = time.perf_counter()
    subprocess.run([python, moved / "best.py"], check=True, stdout=sys.stderr)
    return {"start_s": time.perf_counter() - started, "needs": (moved / "requirements.txt").read_text().split()}


def _minilm(number: int) -> Found:
    with tempfile.TemporaryDirectory() as folder:
        return [_best(folder, *MINILM, *LIMITS[number])]


def _in_time(_: int) -> Found:
    with tempfile.TemporaryDirectory() as folder:
        results, seconds = trials.best(Path(folder), *DISTILBERT, f"limit.time_s={TIME_S}")
    best, cells = results["best"], {cell["id"]: cell for cell in results["cells"]}
    is_earned = best["confirmed"] and best["speedup"]["verdict"] == "faster" and bool(best["folder"])
    return [_outcome(cells[best["cell"]]) | best["speedup"] | {"seconds": seconds, "is_earned": is_earned}]


def _earned_in_time(found: Found) -> Iterator[Figure]:
    yield from _each(found)
    count = sum(one["is_earned"] and one["seconds"] <= TIME_S for one in found)
    yield Figure("a confirmed winner and its folder, in time", f"{count} of {len(found)}", "all", count == len(found))


def _ways(number: int) -> Found:
    return [_outcome(cell) for cell in trials.sweep(*WAYS[number]).cells if cell["speedup"]]


def _each(found: Found) -> Iterator[Figure]:
    for one in found:
        parts = [
            f"{one['value']:.2f} [{one['low']:.2f}, {one['high']:.2f}] over {one['baseline']}",
            one["error"] and f"deviation {one['error']:.2g}",
            one["share"] and f"{one['share']:.0%} of the weights quantized",
            one.get("seconds") and f"{one['seconds']:.0f} s",
        ]
        yield Figure(one["name"], "; ".join(filter(None, parts)))


def _as_claimed(found: Found) -> Iterator[Figure]:
    yield from _each(found)
    is_met = all(
        one["low"] <= one["plain"] <= one["high"] or abs(one["plain"] / one["value"] - 1) <= 0.05 for one in found
    )
    ratios = ", ".join(f"{one['plain'] / one['value']:.3f}" for one in found)
    yield Figure("the speedup in a plain program over the claim", ratios, "in its interval, or ±5%", is_met)


def _repeatability(found: Found) -> Iterator[Figure]:
    yield from _as_claimed(found)
    always = set.intersection(*({one["name"], *one["tied"]} for one in found))
    least, longest = min(one["value"] for one in found), max(one["seconds"] for one in found)
    yield Figure("wins or ties each time", ", ".join(sorted(always)) or "none", "one", bool(always))
    yield Figure("least speedup", f"{least:.2f}", "1.4", least >= 1.4)
    yield Figure("longest search", f"{longest:.0f} s", "180 s", longest <= 180)
    start_s, needs = max(one["start_s"] for one in found), sorted({line for one in found for line in one["needs"]})
    is_met = start_s < 2 and not any(line.startswith("torch") for line in needs)
    yield Figure("longest start elsewhere", f"{start_s:.2f} s, with {', '.join(needs)}", "2 s, without torch", is_met)


ROWS = {
    "best_resnet": Row(lambda _: _against_a_plain_program("resnet18", "model=resnet18"), _repeatability, 5, 1),
    "best_tiny": Row(lambda _: _against_a_plain_program("tiny", *TINY), _as_claimed, 5, 1),
    "best_in_time": Row(_in_time, _earned_in_time, trials=3, short_trials=1),
    "best_minilm": Row(_minilm, _each, trials=len(LIMITS), short_trials=1),
    "ways": Row(_ways, _each, trials=len(WAYS), short_trials=1),
}
