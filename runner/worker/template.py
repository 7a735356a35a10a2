"""A process that has done the slow imports and nothing else, so that replicates can be forked from it.

It runs no tensor operation and touches no device: OpenMP and CUDA do not survive a fork once they have started.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

from runner.sandbox import confinement

PR_SET_CHILD_SUBREAPER = 36


def main(how: str, preload: str) -> NoReturn:
    gc.disable()  # imports make little garbage, and collecting during them takes a fifth of their time
    if how == "spawn":
        if hasattr(os, "setpgrp"):
            os.setpgrp()  # Ctrl-C must not reach it; a stopped group gets SIGHUP if the controller dies
        requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        confinement.entered()  # before the imports, which start threads
        _preload(preload).serve(requests, replies)
    else:
        control = socket.socket(fileno=os.dup(0))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        with _fork_safety().counting_gpus_in_a_fork():
            dispatch = _preload(preload)
        TemplateServer(control, dispatch).run()
    os._exit(0)


def _preload(modules: str) -> Any:
    dispatch = importlib.import_module("runner.worker.dispatch")
    footprint = importlib.import_module("runner.worker.timing.footprint")
    for stage in footprint.STAGES:
        before = len(sys.modules)
        for module in filter(None, modules.split(",")):
            if footprint.stage_of(module) == stage:
                _import(module)
        footprint.note(stage, has_grown=len(sys.modules) > before)
    gc.freeze()  # or a replicate's first full collection would copy every page
    gc.enable()
    return dispatch


def _import(module: str) -> None:
    """Whatever fails here fails again in the cell that needs it, and is reported there."""
    with contextlib.suppress(Exception):
        imported = importlib.import_module(module)
        if module.startswith("runner.ways."):  # they import their libraries only when they are used
            getattr(imported, "preload", lambda: None)()


def _fork_safety() -> Any:
    return importlib.import_module("runner.worker.fork_safety")  # it imports torch, which must wait for `main`


class TemplateServer:
    def __init__(self, control: socket.socket, dispatch: Any) -> None:
        self._control, self._dispatch = control, dispatch
        self._running: set[int] = set()
        self._exit_codes: dict[int, int] = {}

    def run(self) -> None:
        """Answer the controller until its socket closes, then kill all remaining children."""
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # adopt what a replicate detaches
        with contextlib.suppress(ConnectionError):
            while True:
                message, descriptors, _, _ = socket.recv_fds(self._control, 65536, 1)
                while message and not message.endswith(b"\n"):  # a long request comes in pieces
                    more = self._control.recv(65536)
                    message = message + more if more else b""
                if not message:
                    break
                request = json.loads(message)
                reply = getattr(self, request.pop("do"))(*descriptors, **request)
                self._control.sendall(json.dumps(reply).encode())
        for pid in list(self._running):
            self.end(pid)

    def ready(self) -> bool:
        return True

    def preload(self, modules: str) -> None:
        with _fork_safety().counting_gpus_in_a_fork():
            _preload(modules)

    def has_started_cuda(self) -> bool:
        return _fork_safety().forks_cannot_use_gpus()

    def fork(self, channel: int, log: str, environment: dict[str, str]) -> int:
        pid = os.fork()
        if pid == 0:
            self._become_replicate(channel, log, environment)
        os.setpgid(pid, pid)
        os.close(channel)
        self._running.add(pid)
        return pid

    def pause(self, pid: int) -> None:
        """Stop a replicate and wait until it has stopped, or its OpenMP threads would spin on into the next turn."""
        os.killpg(pid, signal.SIGSTOP)
        self._wait(pid, os.WUNTRACED)

    def has_exited(self, pid: int) -> bool:
        self._wait(pid, os.WNOHANG)
        return pid in self._exit_codes

    def end(self, pid: int) -> int:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        self._wait(pid, 0)
        self._running.discard(pid)
        self._end_orphans()
        return self._exit_codes.pop(pid)

    def _wait(self, pid: int, options: int) -> None:
        if pid not in self._exit_codes:
            changed, status = os.waitpid(pid, options)
            if changed and not os.WIFSTOPPED(status):
                self._exit_codes[pid] = os.waitstatus_to_exitcode(status)

    def _end_orphans(self) -> None:
        """Kill the processes that replicates left behind. Once no replicate runs, every child is such a process."""
        children = Path(f"/proc/self/task/{os.getpid()}/children")
        while not self._running and children.exists() and (orphans := children.read_text().split()):
            for orphan in map(int, orphans):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, 0)

    def _become_replicate(self, channel: int, log: str, environment: dict[str, str]) -> NoReturn:
        try:
            self._control.close()
            os.set_inheritable(channel, False)
            output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.environ.update(environment)
            confinement.entered()
            connection = socket.socket(fileno=channel)
            self._dispatch.serve(connection.makefile("rb"), connection.makefile("wb"))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
