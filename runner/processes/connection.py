"""The controller's handle on one replicate, which runs only while it is being asked something."""

import contextlib
import functools
import math
import re
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, cast

from runner import system
from runner.processes.activities import Activities, Watcher
from runner.processes.log import Log
from runner.processes.process import Process
from runner.records import protocol, shell
from runner.records.errors import CellError, UserError
from runner.records.machine import Resolved
from runner.records.setup import Setup
from runner.records.workloads import Sandbox

SLICE_S = 0.5
PAUSE_S = 1.0  # a wait that overruns by this much means that this process or the machine was suspended
WAITING: Any = object()  # in the place of a reply


class PausedError(Exception):
    """Ctrl-Z or a suspended machine interrupted a measurement, which must be discarded."""


class OutOfTimeError(Exception):
    """The time that the user allows has passed."""


class Failure(Exception):
    def __init__(self, errors: "dict[Connection, CellError]") -> None:
        self.errors = errors


class LiveReplicate(protocol.Replicate, Protocol):
    """A running replicate, which the controller must close."""

    pid: int

    def begin_start(
        self, setup: Setup, resolved: Resolved, trace_file: str, is_alone: bool
    ) -> Callable[[], protocol.Started]:
        """Send `start` without waiting, and return a function that waits for the answer."""

    def close(self) -> object: ...


def connect(
    process: Process,
    log: Log,
    timeout_s: float,
    deadline: Callable[[], float] = lambda: math.inf,
    sandbox: Sandbox | None = None,
    watcher: Watcher | None = None,
) -> LiveReplicate:
    """Wrap a process as a replicate. `deadline` returns when time is up, on the monotonic clock."""
    watcher = watcher or Watcher(Activities(), "", log.raw.with_suffix(protocol.LOG_STAGE))
    return cast(LiveReplicate, Connection(process, log, timeout_s, deadline, sandbox, watcher))


class Connection:
    """Sends each method of `protocol.Replicate` to the process, where `TorchReplicate` runs it."""

    def __init__(
        self,
        process: Process,
        log: Log,
        timeout_s: float,
        deadline: Callable[[], float],
        sandbox: Sandbox | None,
        watcher: Watcher,
    ) -> None:
        self._process, self._log, self._timeout_s, self._deadline = process, log, timeout_s, deadline
        self._sandbox, self._watcher = sandbox, watcher
        self._oom_kills = _oom_kills()
        self._ended = False
        self.pid = process.pid

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return functools.partial(self._ask, method)

    def begin_start(self, *args: Any) -> Callable[[], Any]:
        return self._begin("start", *args)

    def _ask(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self._begin(method, *args, **kwargs)()

    def _begin(self, method: str, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        self._send(method, *args, **kwargs)

        def answer() -> Any:
            try:
                return _answers(method, [self])[0]
            except Failure as failure:
                raise failure.errors[self] from None

        return answer

    def _send(self, method: str, *args: Any, **kwargs: Any) -> None:
        self._watcher.begin(method)
        self._process.resume()
        self._process.send(protocol.encode_request(method, *args, **kwargs))

    def _reply(self, method: str, wait_s: float) -> Any:
        """Wait up to `wait_s`, and return the answer, a CellError, or WAITING."""
        if (line := self._process.receive(wait_s)) is None:
            self._log.trim()
            return WAITING
        reply = protocol.decode_reply(method, line) if line.endswith(b"\n") else self._cause_of_death()
        if isinstance(reply, CellError) and reply.status == "disk_full":
            self.close()
            raise UserError(
                f"A disk is full, or a file is over its limit: {reply.reason}. What was measured is kept. "
                f"Free some space in the sweep's folder and in TMPDIR, then:\n  {shell.command('resume', 'latest')}"
            )
        if isinstance(reply, CellError) and reply.status in ("write_refused", "sets_variables") and self._sandbox:
            return self._sandbox.explain(reply)
        return reply

    def close(self) -> int | None:
        if self._ended:
            return None
        self._ended = True
        exit_code = self._process.end()
        self._log.store()
        if self._sandbox:
            self._sandbox.release()
        return exit_code

    def _timeout(self, request: str) -> CellError:
        system.ask_for_stack(self.pid)  # for the log
        self._process.receive(0.1)
        activities = {"start": "building, preparing or first calling the model", "check": "being checked"}
        doing = activities.get(request, "stepping")
        return CellError("timeout", f"no answer in {self._timeout_s:g} s while {doing}; see measure.timeout_s")

    def _cause_of_death(self) -> CellError:
        code = self.close()
        if code is None:
            return CellError("failed", "its process ended unexpectedly")
        if code >= 0:
            return CellError("failed", f"its process exited with status {code}")
        cause = signal.Signals(-code).name
        if cause == "SIGKILL" and _oom_kills() > self._oom_kills:
            return CellError("oom", "the system ran out of memory and killed it")
        return CellError("failed", f"its process was killed by {cause}")


def ask_together(method: str, arguments: dict[Connection, tuple[Any, ...]]) -> list[Any]:
    """Call `method` in several processes at once, each with its own arguments. Raises Failure if any fails."""
    for connection, own in arguments.items():
        connection._send(method, *own)
    return _answers(method, list(arguments))


def _answers(method: str, connections: list[Connection]) -> list[Any]:
    """Wait for every process's answer, and only then pause them. If one fails, close them all."""
    first, replies = connections[0], dict.fromkeys(connections, WAITING)

    def look(wait_s: float) -> dict[Connection, CellError]:
        waiting = [one for one in connections if replies[one] is WAITING]
        replies.update({one: one._reply(method, wait_s / len(waiting)) for one in waiting})
        return {one: reply for one, reply in replies.items() if isinstance(reply, CellError)}

    # Wait in short slices, so that a suspension is noticed and does not count towards the timeout.
    waited_s, errors = 0.0, dict[Connection, CellError]()
    while not errors and any(reply is WAITING for reply in replies.values()):
        if time.monotonic() > first._deadline():
            raise OutOfTimeError
        if waited_s >= first._timeout_s:
            errors = {one: one._timeout(method) for one in connections if replies[one] is WAITING}
            break
        activity = first._watcher.show(method)
        started = time.time()  # unlike the monotonic clock, it runs on while the machine sleeps
        errors = look(SLICE_S)
        elapsed_s = time.time() - started
        if elapsed_s > SLICE_S + PAUSE_S and not errors:
            raise PausedError
        waited_s += max(elapsed_s, 0)
        first._watcher.charge(activity, max(elapsed_s, 0))
        errors = errors and look(SLICE_S)  # look again: another process may have caused the error
    for one in connections:
        one.close() if errors else one._process.pause()
    if errors:
        raise Failure(errors)
    return list(replies.values())


def _oom_kills() -> int:
    with contextlib.suppress(OSError):
        if count := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(count[1])
    return 0
