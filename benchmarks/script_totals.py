"""Is a script's speedup that of its own wall clock, with its epochs, validation, streams and workers?"""

import contextlib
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
from statistics import geometric_mean
from typing import Any

from benchmarks import trials
from benchmarks.costs import RUNNER
from benchmarks.rows import Figure, Row

STYLES = trials.HERE / "styles"
SCRIPTS = sorted(file.name for file in STYLES.glob("*.py") if file.name != "parts.py")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}  # the other core is for a worker
TIMED_S, TOLERANCE, MARGIN = 6, 0.1, 1.02


class Plain(contextlib.AbstractContextManager["Plain"]):
    """A script under plain `python`, which is held after each line that it prints."""

    def __init__(self, folder: Path, script: str, flag: int) -> None:
        shutil.copytree(STYLES, folder)
        options: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
        self._process = subprocess.Popen([sys.executable, script, str(flag)], cwd=folder, env=ONE_THREAD, **options)
        self.round_s()  # its start-up

    def round_s(self) -> float:
        assert self._process.stdout
        started = time.perf_counter()
        os.killpg(self._process.pid, signal.SIGCONT)
        if not self._process.stdout.readline():
            raise RuntimeError("the script has ended")
        os.killpg(self._process.pid, signal.SIGSTOP)
        return time.perf_counter() - started

    def __exit__(self, *_: object) -> None:
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()


def _own_speedup(script: str) -> float:
    """The two take turns, one round of work each, since the machine's speed drifts within seconds."""
    totals_s = [0.0, 0.0]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        both = [stack.enter_context(Plain(Path(folder, str(flag)), script, flag)) for flag in (0, 1)]
        while sum(totals_s) < TIMED_S:
            totals_s = [total_s + one.round_s() for total_s, one in zip(totals_s, both, strict=True)]
    return totals_s[0] / totals_s[1]


def _trial(number: int) -> list[dict[str, Any]]:
    script = SCRIPTS[number]
    before = _own_speedup(script)
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(STYLES, folder, dirs_exist_ok=True)
        settings = "+args.flag=0,1", "tracking=none", "hydra.sweep.dir=sweep"
        command = [*RUNNER, *settings, "--", "python", script, "{flag}"]
        subprocess.run(command, cwd=folder, env=ONE_THREAD, stdout=sys.stderr, check=True)
        cell = json.loads(Path(folder, "sweep/results.json").read_text())["cells"][1]
    return [{"script": script, "own": [before, _own_speedup(script)], **cell["speedup"]}]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    wrong = 0
    for one in found:
        before, after = one["own"]
        own = geometric_mean([before, after])
        ratio = one["value"] / own
        wrong += (one["value"] > 1) != (own > 1) and not 1 / MARGIN < own < MARGIN
        measured = f"{ratio:.3f} ({one['value']:.3f} against {before:.3f} before and {after:.3f} after)"
        yield Figure(f"{one['script']}: our speedup over its own", measured, "±10%", abs(ratio - 1) <= TOLERANCE)
    yield Figure("on the wrong side", f"{wrong} of {len(found)}", "never", not wrong)


ROWS = {"script_totals": Row(_trial, _summarize, len(SCRIPTS), 2)}
