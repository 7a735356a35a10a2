"""Is `pipeline()` faster than its library's own, with the same answers, and does it run from its requirements alone?"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import trials
from benchmarks.real_data import CLASSIFIER, LIMIT, REVIEWS, search
from benchmarks.rows import Figure, Row

Found = list[dict[str, Any]]

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SEARCHES = ((ENCODER, 1), (ENCODER, 16), (CLASSIFIER, 1))  # with their batch sizes
ALONE = "import best; print(len(best.pipeline()(['A fine film.', 'Dull.'])))"


def _trial(number: int) -> Found:
    name, batch_size = SEARCHES[number]
    with tempfile.TemporaryDirectory() as folder:
        found = search(Path(folder), "hf", name, REVIEWS, LIMIT, f"batch_size={batch_size}")
        command = [sys.executable, str(trials.HERE / "plain_pipeline.py"), f"{folder}/out/best", name]
        used = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
        return [found | used | {"batch_size": batch_size, "answers_alone": _answers_alone(Path(folder))}]


def _answers_alone(folder: Path) -> bool:
    python = folder / "alone/bin/python"
    subprocess.run([sys.executable, "-m", "venv", folder / "alone"], check=True)
    install = ["-m", "pip", "install", "--quiet", "-r", f"{folder}/out/best/requirements.txt"]
    subprocess.run([python, *install], check=True, capture_output=True)
    return subprocess.run([python, "-c", ALONE], cwd=folder / "out", capture_output=True).stdout.strip() == b"2"


def _summarize(found: Found) -> Iterator[Figure]:
    for one in found:
        least, stated = 3 if one["vnni"] else 2, (one["evaluation"] or {"high": 1e-5})["high"]
        winner = f"{one['name']}, {one['speedup']['value']:.2f}×, in {one['seconds']:.0f} s"
        yield Figure(f"{one['model']} at batch {one['batch_size']}", winner)
        (library, speedup), *others = one["speedups"].items()
        yield Figure(f"pipeline() over {library}", f"{speedup:.2f}", f"{least}×", speedup >= least)
        yield from (Figure(f"over {name}", f"{value:.2f}") for name, value in others)
        yield Figure("its loss", f"{one['loss']:.4f}", f"at most the stated {stated:.4f}", one["loss"] <= stated)
        yield Figure("with only requirements.txt", str(one["answers_alone"]), "it answers", one["answers_alone"])


ROWS = {"pipeline": Row(_trial, _summarize, trials=len(SEARCHES), short_trials=1)}
