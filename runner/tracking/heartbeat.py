"""Telling a slow request, such as a long upload or one that MLflow retries, from a dead server."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from mlflow import MlflowClient

INTERVAL_S = 2


@contextlib.contextmanager
def while_the_store_answers(uri: str, show_progress: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def ask() -> None:
        while not done.wait(INTERVAL_S):
            with contextlib.suppress(Exception):
                MlflowClient(uri).search_experiments(max_results=1)
                show_progress()

    threading.Thread(target=ask, daemon=True).start()
    try:
        yield
    finally:
        done.set()
