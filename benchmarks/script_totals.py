"""Is a script's speedup that of its own wall clock, with its epochs, validation, streams and workers?"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks import trials
from benchmarks.costs import RUNNER
from benchmarks.rows import Figure, Row

STYLES = trials.HERE / "styles"
SCRIPTS = sorted(file.name for file in STYLES.glob("*.py") if file.name != "parts.py")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}  # the other core is for a worker
TIMED_S, TOLERANCE, MARGIN = 3, 0.1, 1.02


def _round_s(folder: str, script: str, flag: int) -> float:
    """The time from one printed line to the next, under plain `python`. The first line ends its start-up."""
    command = [sys.executable, script, str(flag)]
    options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(command, cwd=folder, env=ONE_THREAD, **options) as process:
        assert process.stdout
        times_s = []
        try:
            for _ in process.stdout:
                times_s.append(time.perf_counter())
                if times_s[-1] - times_s[0] > TIMED_S:
                    break
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    return (times_s[-1] - times_s[0]) / (len(times_s) - 1)


def _trial(number: int) -> list[dict[str, Any]]:
    script = SCRIPTS[number]
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(STYLES, folder, dirs_exist_ok=True)
        before = [_round_s(folder, script, flag) for flag in (0, 1)]
        command = [
            *RUNNER,
            "+args.flag=0,1",
            "tracking=none",
            "hydra.sweep.dir=sweep",
            "--",
            "python",
            script,
            "{flag}",
        ]
        subprocess.run(command, cwd=folder, env=ONE_THREAD, stdout=sys.stderr, check=True)
        cell = json.loads(Path(folder, "sweep/results.json").read_text())["cells"][1]
        after = [_round_s(folder, script, flag) for flag in (1, 0)]
    own = fmean([before[0], after[1]]) / fmean([before[1], after[0]])
    return [{"script": script, "own": own, **cell["speedup"]}]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for one in found:
        ratio = one["value"] / one["own"]
        measured = f"{ratio:.3f} ({one['value']:.3f} against {one['own']:.3f})"
        yield Figure(f"{one['script']}: our speedup over its own", measured, "±10%", abs(ratio - 1) <= TOLERANCE)
    wrong = sum((one["value"] > 1) != (one["own"] > 1) and not 1 / MARGIN < one["own"] < MARGIN for one in found)
    yield Figure("on the wrong side", f"{wrong} of {len(found)}", "never", not wrong)


ROWS = {"script_totals": Row(_trial, _summarize, len(SCRIPTS), 2)}
