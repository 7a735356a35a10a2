"""A process that outlives a killed controller, to end its spawned replicates and remove its scratch folder."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

from runner import system

TEMPLATES_ENDING_S = 1
START = "import sys; sys.path[0] = sys.argv[1]; import runner.processes.janitor as own; own.clean_up(sys.argv[2])"


class Janitor:
    def __init__(self, scratch: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", START, str(Path(__file__).resolve().parents[2]), scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            **system.beyond_ctrl_c(),
        )

    def note(self, pid: int) -> None:
        """Toggle whether the janitor must kill `pid`. Call this when a replicate starts, and again when it ends."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(f"{pid}\n".encode())

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()


def clean_up(scratch: str) -> None:
    """Wait until the controller is gone, and clean up after it."""
    running: set[int] = set()
    for line in sys.stdin:
        running ^= {int(line)}
    import psutil  # only now, since most janitors are dismissed

    from runner.machine.scratch import remove
    from runner.processes.process import to_whole_tree

    for pid in running:
        to_whole_tree(pid, psutil.Process.kill)
        system.kill_group(pid)
    time.sleep(TEMPLATES_ENDING_S)
    remove(Path(scratch))
