"""A process that outlives a killed controller, to end its spawned replicates and remove its scratch folder."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

TEMPLATES_ENDING_S = 1


class Janitor:
    def __init__(self, scratch: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, __file__, scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def note(self, pid: int) -> None:
        """Toggle whether the janitor must kill `pid`. Call this when a replicate starts, and again when it ends."""
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.write(f"{pid}\n".encode())

    def dismiss(self) -> None:
        with self._process:
            self._process.kill()


def _clean_up_when_the_controller_is_gone(scratch: str) -> None:
    running: set[int] = set()
    for line in sys.stdin:
        running ^= {int(line)}
    import psutil

    for pid in running:
        with contextlib.suppress(psutil.Error):
            for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        with contextlib.suppress(OSError, AttributeError):  # children that it has orphaned already
            os.killpg(pid, signal.SIGKILL)
    time.sleep(TEMPLATES_ENDING_S)
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    from runner.machine.scratch import remove

    remove(Path(scratch))


if __name__ == "__main__":
    _clean_up_when_the_controller_is_gone(sys.argv[1])
