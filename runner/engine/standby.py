"""Keeping the processes of one Python API call alive, so that the next call does not wait for their imports."""

import atexit
import contextlib
import os
import site
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from runner import system

T = TypeVar("T", bound=contextlib.AbstractContextManager[Any])

IDLE_S = 300


@dataclass(frozen=True)
class _Idle:
    processes: Any
    surroundings: object
    expiry: threading.Timer


_idle: dict[str, _Idle] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def kept(name: str, start: Callable[[], T], reuse: Callable[[T], bool]) -> Iterator[T]:
    """Yield the idle processes of this name if `reuse` accepts them, or else start new processes.

    Afterwards they are kept idle for the next call, unless the block raised an error, which ends them.
    """
    surroundings, idle = _surroundings(), _take(name)
    with contextlib.ExitStack() as owner:
        processes = idle and owner.enter_context(idle.processes)
        if not (idle and idle.surroundings == surroundings and reuse(idle.processes)):
            owner.close()
            processes = owner.enter_context(start())
        yield processes  # type: ignore[misc]
        owner.pop_all()
    end(name)  # another thread may have left idle processes under this name
    expiry = threading.Timer(IDLE_S, end, [name])
    expiry.daemon = True
    with _lock:
        _idle[name] = _Idle(processes, surroundings, expiry)
    expiry.start()


def end(name: str) -> None:
    if idle := _take(name):
        idle.processes.__exit__(None, None, None)


def _take(name: str) -> _Idle | None:
    with _lock:
        idle = _idle.pop(name, None)
    if idle:
        idle.expiry.cancel()
    return idle


def _surroundings() -> object:
    """Snapshot what a new process would inherit. The times of the site folders reveal newly installed packages."""
    folders = map(Path, [*site.getsitepackages(), site.getusersitepackages()])
    cores = system.usable_cpus()
    return dict(os.environ), Path.cwd(), cores, [folder.stat().st_mtime_ns for folder in folders if folder.exists()]


@atexit.register
def _end_all() -> None:
    for name in list(_idle):
        end(name)


system.after_a_fork(_idle.clear)  # the idle processes belong to the parent
