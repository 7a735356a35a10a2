"""`history` and `bisect`: do they find when, and at which commit, a model got slower?"""

import importlib
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.costs import RUNNER, import_seconds, seconds
from benchmarks.rows import Figure, Row
from benchmarks.trials import HERE
from runner.analysis.across_sweeps.levels import find_levels

Found = list[dict[str, Any]]
SERIES, NIGHTS, NOISE, OUTLIER_SHARE, STEP = 2000, 60, 0.03, 0.05, math.log(1.1)
COMMITS = 32
MODEL = "from workloads import Repeated\n\ndef build():\n    return Repeated('5ms', 20, extra={extra})\n"


def _nights(chance: random.Random, step_at: int) -> list[float]:
    """An outlier is a night that is 10% to 50% slower."""
    outliers = (math.log(chance.uniform(1.1, 1.5)) * (chance.random() < OUTLIER_SHARE) for _ in range(NIGHTS))
    return [chance.gauss(0, NOISE) + outlier + STEP * (night >= step_at) for night, outlier in enumerate(outliers)]


def _simulated(_: int) -> Found:
    chance = random.Random(2026)
    steps = [chance.randrange(5, NIGHTS - 4) for _ in range(SERIES)]
    found = sum(any(abs(start - at) <= 1 for start in find_levels(_nights(chance, at)).starts) for at in steps)
    return [{"found": found, "alarms": sum(bool(find_levels(_nights(chance, NIGHTS)).starts) for _ in range(SERIES))}]


def _detection(found: Found) -> Iterator[Figure]:
    hits, alarms = (found[0][key] / SERIES for key in ("found", "alarms"))
    yield Figure("a 10% step found within one night", f"{hits:.1%}", "95%", hits >= 0.95)
    yield Figure("series without a step that have an alarm", f"{alarms:.1%}", "at most 5%", alarms <= 0.05)


def _year(_: int) -> Found:
    nightly = importlib.import_module("tests.support.nightly")  # by name, since tests carry no types
    with tempfile.TemporaryDirectory() as folder:
        nightly.log_year(Path(folder, "mlflow.db"))
        return [{"seconds": seconds((*RUNNER, "history"), folder), "import": import_seconds()} for _ in range(3)]


def _speed(found: Found) -> Iterator[Figure]:
    imports, all_s = median(one["seconds"] / one["import"] for one in found), median(one["seconds"] for one in found)
    yield Figure("365 sweeps of 10 cells", f"{all_s:.1f} s, or {imports:.1f} imports", "at most 5", imports <= 5)


def _bisect(trial: int) -> Found:
    planted = random.Random(trial).randrange(1, COMMITS + 1)
    with tempfile.TemporaryDirectory() as folder:
        git = ["git", "-C", folder, "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        subprocess.run([*git, "init", "--quiet"], check=True)
        Path(folder, "workloads.py").write_text((HERE / "workloads.py").read_text())
        for number in range(COMMITS + 1):
            Path(folder, "net.py").write_text(f"# version {number}\n" + MODEL.format(extra=int(number >= planted)))
            subprocess.run([*git, "add", "."], check=True)
            subprocess.run([*git, "commit", "--quiet", "--message", "Change the model"], check=True)
        culprit = subprocess.check_output([*git, "rev-parse", f"HEAD~{COMMITS - planted}"], text=True).strip()
        model = "model=custom", "model.factory=net.py:build", "model.input_shape=[1]", "threads=1", "tracking=none"
        command, started = (
            [sys.executable, "-m", "runner", "bisect", f"HEAD~{COMMITS}", "HEAD", *model],
            time.monotonic(),
        )
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 5):
        raise RuntimeError(done.stdout + done.stderr)
    outcome = "none" if done.returncode else "right" if done.stdout.split()[-1] == culprit else "wrong"
    return [{"outcome": outcome, "seconds": time.monotonic() - started}]


def _culprits(found: Found) -> Iterator[Figure]:
    right, wrong = (sum(one["outcome"] == outcome for one in found) for outcome in ("right", "wrong"))
    times = [one["seconds"] for one in found]
    yield Figure("the right commit", f"{right} of {len(found)}", "9 of 10", right >= 0.9 * len(found))
    yield Figure("a wrong commit", str(wrong), "never", not wrong)
    yield Figure("time", f"median {median(times):.0f} s, longest {max(times):.0f} s", "5 minutes", max(times) <= 300)


ROWS = {
    "history_levels": Row(_simulated, _detection, trials=1, short_trials=1),
    "history_year": Row(_year, _speed, trials=1, short_trials=1),
    "bisect": Row(_bisect, _culprits, trials=10, short_trials=1),
}
