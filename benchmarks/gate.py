"""Does `gate=true` stop a planted 5% regression, and let an unchanged model through?"""

import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.rows import Figure, Row
from benchmarks.trials import HERE

MODEL = "from workloads import Repeated\n\ndef build():\n    return Repeated('5ms', 20, extra={extra})\n"


def _exit_status(extra: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        git = ["git", "-C", folder, "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        subprocess.run([*git, "init", "--quiet"], check=True)
        Path(folder, "workloads.py").write_text((HERE / "workloads.py").read_text())
        for blocks_more in 0, extra:
            Path(folder, "net.py").write_text(MODEL.format(extra=blocks_more))
            subprocess.run([*git, "add", "."], check=True)
            subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message", "Change the model"], check=True)
        model = "model=custom", "model.factory=net.py:build", "model.input_shape=[1]", "threads=1"
        command = [sys.executable, "-m", "runner", *model, "revision=HEAD~1,HEAD", "gate=true", "tracking=none"]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode


def _trial(_: int) -> list[dict[str, Any]]:
    return [{"planted": _exit_status(1), "unchanged": _exit_status(0)}]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    planted, unchanged = (Counter(one[kind] for one in found) for kind in ("planted", "unchanged"))
    yield Figure("planted, exit 4", f"{planted[4]} of {len(found)}", "19 of 20", planted[4] >= 0.95 * len(found))
    yield Figure("unchanged, exit 4", f"{unchanged[4]} of {len(found)}", "never", not unchanged[4])
    yield Figure("all exit statuses", f"planted {dict(planted)}, unchanged {dict(unchanged)}")


ROWS = {"gate": Row(_trial, _summarize, short_trials=1)}
