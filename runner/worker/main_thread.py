"""Sharing a replicate's main thread with a workload that must run in it.

Such a replicate answers the controller from a second thread. Profilers see only the thread that has started them, so
that one sends them here. In any other replicate, these functions just call what they are given.
"""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import NoReturn, TypeVar

T = TypeVar("T")

_jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
_is_shared = threading.Event()


def share(answer_requests: Callable[[], object]) -> NoReturn:
    """Answer requests from a new thread, and from now on run only jobs in this one."""
    _is_shared.set()
    threading.Thread(target=answer_requests, daemon=True).start()
    while True:
        run_next_job()


def submit(job: Callable[[], object]) -> None:
    """Have the main thread run the job. A job that lasts must call `run_next_job` whenever it waits."""
    _jobs.put(job)


def run_next_job() -> None:
    _jobs.get()()


def call(function: Callable[[], T]) -> T:
    """Call the function in the main thread, and wait for its result."""
    if not _is_shared.is_set() or threading.current_thread() is threading.main_thread():
        return function()
    result: Future[T] = Future()

    def job() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(error)

    submit(job)
    return result.result()


@contextlib.contextmanager
def entered(manager: contextlib.AbstractContextManager[T]) -> Iterator[T]:
    """Keep the main thread in a context while the block runs."""
    value = call(manager.__enter__)
    leave = functools.partial(manager.__exit__, None, None, None)
    try:
        yield value
    except BaseException:
        if _is_shared.is_set():
            submit(leave)  # without waiting, since the main thread may be stuck in a step
        else:
            leave()
        raise
    call(leave)
