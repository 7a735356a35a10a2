"""The controller's handle on one replicate, which runs only while it is being asked something."""

import contextlib
import functools
import math
import os
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, cast

from runner.processes.process import Process
from runner.records import protocol, shell
from runner.records.errors import CellError, UserError
from runner.records.machine import Resolved
from runner.records.setup import Setup

SLICE_S = 0.5
PAUSE_S = 1.0  # a wait that overruns by this much means that this process or the machine was suspended
LARGEST_LOG_BYTES = 64 * 2**20


class PausedError(Exception):
    """Ctrl-Z or a suspended machine interrupted a measurement, which must be discarded."""


class OutOfTimeError(Exception):
    """The time that the user allows has passed."""


class LiveReplicate(protocol.Replicate, Protocol):
    """A running replicate, which the controller must close."""

    pid: int

    def begin_start(
        self, setup: Setup, resolved: Resolved, trace_file: str, is_alone: bool
    ) -> Callable[[], protocol.Started]:
        """Ask it to `start`, and return at once with a function that waits for the answer."""

    def close(self) -> object: ...


def connect(
    process: Process, log: Path, timeout_s: float, deadline: Callable[[], float] = lambda: math.inf
) -> LiveReplicate:
    """`deadline` tells when time is up, on the monotonic clock."""
    return cast(LiveReplicate, Connection(process, log, timeout_s, deadline))


class Connection:
    """Sends each method of `protocol.Replicate` to the process, where `TorchReplicate` runs it."""

    def __init__(self, process: Process, log: Path, timeout_s: float, deadline: Callable[[], float]) -> None:
        self._process, self._log, self._timeout_s, self._deadline = process, log, timeout_s, deadline
        self._oom_kills = _oom_kills()
        self._ended = False
        self.pid = process.pid

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._ask, method)

    def begin_start(self, *args: Any) -> Callable[[], Any]:
        return self._send("start", *args)

    def _ask(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._send(method, *args, **kwargs)()

    def _send(self, method: str, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        self._process.resume()
        self._process.send(protocol.encode_request(method, *args, **kwargs))
        return functools.partial(self._receive, method)

    def _receive(self, method: str) -> Any:
        line = self._wait_for_answer(method)
        if not line.endswith(b"\n"):
            raise self._cause_of_death()
        reply = protocol.decode_reply(method, line)
        if not isinstance(reply, CellError):
            self._process.pause()
            return reply
        self.close()
        if reply.status == "disk_full":
            raise UserError(
                f"A disk is full, or a file is over its limit: {reply.reason}. Finished sets are kept. "
                f"Free some space in the sweep's folder and in TMPDIR, then:\n  {shell.command('resume', 'latest')}"
            )
        raise reply

    def close(self) -> int | None:
        if self._ended:
            return None
        self._ended = True
        exit_code = self._process.end()
        self._trim_log()
        return exit_code

    def _wait_for_answer(self, request: str) -> bytes:
        # Wait in short slices, so that a suspension is noticed and does not count towards the timeout.
        for _ in range(max(1, round(self._timeout_s / SLICE_S))):
            if time.monotonic() > self._deadline():
                raise OutOfTimeError
            started = time.time()  # unlike the monotonic clock, it runs on while the machine sleeps
            line = self._process.receive(SLICE_S)
            if time.time() - started > SLICE_S + PAUSE_S:
                raise PausedError
            if line is not None:
                return line
            self._trim_log()
        with contextlib.suppress(AttributeError, OSError):
            os.kill(self.pid, signal.SIGUSR1)  # it writes its stack to the log
            self._process.receive(0.1)
        self.close()
        activities = {"start": "building, preparing or first calling the model", "check": "being checked"}
        doing = activities.get(request, "stepping")
        raise CellError("timeout", f"no answer in {self._timeout_s:g} s while {doing}; see measure.timeout_s")

    def _cause_of_death(self) -> CellError:
        code = self.close()
        if code is None or code >= 0:
            return CellError("failed", f"its process exited with status {code}")
        if code == -signal.SIGKILL and _oom_kills() > self._oom_kills:
            return CellError("oom", "the system ran out of memory and killed it")
        return CellError("failed", f"its process was killed by {signal.Signals(-code).name}")

    def _trim_log(self) -> None:
        """A model that prints without end must not fill the disk."""
        with contextlib.suppress(OSError):
            if self._log.stat().st_size > LARGEST_LOG_BYTES:
                with self._log.open("r+b") as file:
                    file.seek(-(2**20), os.SEEK_END)
                    ending = file.read(2**20)
                    file.seek(2**20)
                    file.write(b"\n[... cut: this log outgrew 64 MB ...]\n" + ending)
                    file.truncate()


def _oom_kills() -> int:
    with contextlib.suppress(OSError):
        if count := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(count[1])
    return 0
