"""Ignoring Ctrl-C while a sweep writes its outputs."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def ignored() -> Iterator[None]:
    """An interrupt at that stage would leave stale files, and MLflow runs that say RUNNING for ever."""
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    with contextlib.ExitStack() as undo:
        for number in (getattr(signal, name) for name in names if hasattr(signal, name)):
            undo.callback(signal.signal, number, signal.signal(number, lambda *_: None) or signal.SIG_DFL)
        yield
