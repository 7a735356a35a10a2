"""Does a script read as it does alone, are its differences found and none invented, and how long does that take?"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import trials
from benchmarks.costs import RUNNER
from benchmarks.rows import Figure, Row
from runner.records.grouping import grouped
from runner.workloads.script.sandboxes import mechanisms

Found = list[dict[str, Any]]

SCRIPT = trials.HERE / "training_script.py"
MANY_FILES = 50_000
LOADS = {  # its flags, and how near our time must be
    "no workers": ((), 0.05),
    "1 worker that computes": (("--workers=1", "--rows=computes", "--threads=1"), 0.1),
    "2 workers that wait": (("--workers=2", "--rows=waits"), 0.1),
}


def _sweep(overrides: list[str], *flags: str, files: int = 0) -> tuple[list[dict[str, Any]], float]:
    with tempfile.TemporaryDirectory() as folder:
        for number in range(files):
            file = Path(folder, "data", str(number % 100), f"{number}.txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(str(number))
        os.sync()  # or the disk would still be busy with them
        Path(folder, SCRIPT.name).write_bytes(SCRIPT.read_bytes())
        command = [*RUNNER, *overrides, "hydra.sweep.dir=out", "--", "python", SCRIPT.name, *flags]
        started = time.perf_counter()
        subprocess.run(command, cwd=folder, stdout=sys.stderr, check=True)
        return json.loads(Path(folder, "out/results.json").read_text())["cells"], time.perf_counter() - started


def _against_itself(number: int) -> Found:
    name, (flags, limit) = list(LOADS.items())[number % len(LOADS)]

    def alone_ms() -> float:
        return float(subprocess.check_output([sys.executable, SCRIPT, *flags, "--seconds=5"]))

    before_ms, ((cell,), _) = alone_ms(), _sweep(["tracking=none"], *flags)
    return [{"name": name, "limit": limit, "ratio": cell["step_ms"]["mean"] / ((before_ms + alone_ms()) / 2)}]


def _near(found: Found) -> Iterator[Figure]:
    for one in found:
        is_met = abs(one["ratio"] - 1) <= one["limit"]
        yield Figure(f"{one['name']}: our time over its own", f"{one['ratio']:.3f}", f"±{one['limit']:.0%}", is_met)


def _verdicts(_: int) -> Found:
    """The baseline, two cells that are the same, and one whose steps are a tenth longer."""
    cells, _seconds = _sweep(["+args.extra=0,0.0,0.00,0.1", "tracking=none"], "--extra={extra}")
    return [{"is_planted": cell is cells[-1], **cell["speedup"]} for cell in cells[1:]]


def _found_and_invented(found: Found) -> Iterator[Figure]:
    planted, same = ([one for one in found if one["is_planted"] is kind] for kind in (True, False))
    hits, false = (
        sum(one["verdict"] == "slower" for one in planted),
        sum(one["verdict"] in ("faster", "slower") for one in same),
    )
    yield Figure("a 10% slowdown found", f"{hits} of {len(planted)}", "9 of 10", hits >= 0.9 * len(planted))
    yield Figure("its median size", f"{1 / median(one['value'] for one in planted):.3f}")
    yield Figure("identical cells called different", f"{false} of {len(same)}", "never", not false)


def _slow_start(_: int) -> Found:
    return [{"seconds": _sweep(["task.fused=false,true"], "--start-s=10")[1]}]


def _in_time(found: Found) -> Iterator[Figure]:
    seconds = max(one["seconds"] for one in found)
    yield Figure("two cells, with 10 s to the first step", f"{seconds:.0f} s", "180 s", seconds <= 180)


def _beside_many_files(number: int) -> Found:
    """The same sweep with and without the files, each first in turn, of a script that saves and one that does not."""
    fixed = ["task.fused=false,true", "tracking=none", "measure.min_sets=6", "measure.max_sets=6"]
    found = []
    for name, flags in {"writes nothing": [], "saves a checkpoint": ["--save=last.pt"]}.items():
        order = (0, MANY_FILES) if number % 2 else (MANY_FILES, 0)
        seconds = {files: _sweep(fixed, *flags, files=files)[1] for files in order}
        found.append({"name": name, "ratio": seconds[MANY_FILES] / seconds[0], "seconds": seconds[0]})
    return found


def _no_longer(found: Found) -> Iterator[Figure]:
    yield Figure("protected by", mechanisms.offered().mechanism)
    for name, own in grouped((one["name"], one) for one in found).items():
        ratios, seconds = [one["ratio"] for one in own], median(one["seconds"] for one in own)
        measured = f"{median(ratios):.3f} ({min(ratios):.2f} to {max(ratios):.2f}) of {seconds:.0f} s"
        yield Figure(f"a script that {name}: time over that with no files", measured, "1.1", median(ratios) <= 1.1)


ROWS = {
    "script_many_files": Row(_beside_many_files, _no_longer, 4, 1),
    "script_alone": Row(_against_itself, _near, len(LOADS), 1),
    "script_verdicts": Row(_verdicts, _found_and_invented, 10, 1),
    "script_slow_start": Row(_slow_start, _in_time, 1, 1),
}
