"""A replicate's process, and one that is a new interpreter."""

import concurrent.futures
import contextlib
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import psutil

from runner import system

ENTRY = Path(__file__).resolve().parent.parent / "worker_entry.py"


class Process(Protocol):
    pid: int

    def send(self, line: bytes) -> None: ...
    def receive(self, timeout_s: float) -> bytes | None:
        """Return the next line, None if there is none yet, or b"" if the process has died."""

    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def end(self) -> int | None:
        """Kill the process and its children, and return its exit code."""


class Spawned:
    def __init__(
        self,
        command: list[str],
        environment: dict[str, str],
        log: Path,
        note: Callable[[int], None],
        folder: Path | None,
    ) -> None:
        """Start a new interpreter. `note` is called with its process id now, and again when it has ended."""
        apart = system.beyond_ctrl_c() if system.IS_WINDOWS else {}  # elsewhere it makes its own process group
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=folder,
                env=environment,
                **apart,
            )
        self.pid, self._note = self._process.pid, note
        note(self.pid)
        self._reader = concurrent.futures.ThreadPoolExecutor(1)  # not every system can wait on a pipe
        self._line: concurrent.futures.Future[bytes]

    def send(self, line: bytes) -> None:
        assert self._process.stdin and self._process.stdout
        with contextlib.suppress(OSError):
            self._process.stdin.write(line)
            self._process.stdin.flush()
        self._line = self._reader.submit(self._process.stdout.readline)

    def receive(self, timeout_s: float) -> bytes | None:
        try:
            return self._line.result(timeout_s)
        except concurrent.futures.TimeoutError:
            return None if self._process.poll() is None else b""

    def pause(self) -> None:
        to_whole_tree(self.pid, psutil.Process.suspend)  # in a Windows venv, the top process is only a launcher

    def resume(self) -> None:
        to_whole_tree(self.pid, psutil.Process.resume)

    def end(self) -> int | None:
        to_whole_tree(self.pid, psutil.Process.kill)
        self._note(self.pid)
        self._reader.shutdown(wait=False)
        return self._process.wait()


def last_line(log: Path) -> str:
    lines = log.read_text("utf-8", errors="replace").strip().splitlines() if log.exists() else []
    return lines[-1] if lines else "it left no message"


def to_whole_tree(pid: int, action: Callable[[psutil.Process], None]) -> None:
    with contextlib.suppress(psutil.Error):
        for process in [*psutil.Process(pid).children(recursive=True), psutil.Process(pid)]:
            with contextlib.suppress(psutil.Error):
                action(process)
