"""What does `best` gain on real models, and does what it hands over gain as much?"""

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

DISTILBERT = (
    "model=hf",
    "model.name=distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "model.pretrained=true",
)
TIME_S = 120
PLAIN = trials.HERE / "plain_recipe.py"
TINY = "model=custom", f"model.factory={PLAIN}:Tiny", f"model.inputs={PLAIN}:tiny_inputs", "batch_size=1"


def _best(folder: str, *overrides: str) -> dict[str, Any]:
    results, seconds = trials.best(Path(folder), *overrides)
    best, cells = results["best"], {cell["id"]: cell for cell in results["cells"]}
    winner, tied = cells[best["cell"]], [cells[id_]["name"] for id_ in best["tied"]]
    return _outcome(winner) | best["speedup"] | {"tied": tied, "seconds": seconds}


def _outcome(cell: dict[str, Any]) -> dict[str, Any]:
    return {"name": cell["name"], **(cell["speedup"] or {})}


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


def _each(found: Found) -> Iterator[Figure]:
    for one in found:
        speedup = f"{one['value']:.2f} [{one['low']:.2f}, {one['high']:.2f}] over {one['baseline']}"
        yield Figure(one["name"], f"{speedup}; {one['seconds']:.0f} s")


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
}
