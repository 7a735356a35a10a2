"""Ignoring Ctrl-C while a sweep writes its outputs."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Iterator

from runner import system

INSISTENT = 3


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    """Ignore Ctrl-C, SIGTERM and SIGHUP, which would leave stale files and MLflow runs that say RUNNING for ever.

    The third signal does interrupt, since an upload can take long.
    """
    count = itertools.count(1)

    def handle(*_: object) -> None:
        if next(count) >= INSISTENT:
            raise KeyboardInterrupt

    numbers = system.stopping_signals() if threading.current_thread() is threading.main_thread() else []
    with contextlib.ExitStack() as undo:
        for number in numbers:
            undo.callback(signal.signal, number, signal.signal(number, handle) or signal.SIG_DFL)
        yield
