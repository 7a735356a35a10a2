"""The process behind `Tracker`."""

import contextlib
import gc
import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from runner.records import codec
from runner.tracking.uri import local_file

HEARTBEAT_S = 2


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever MLflow prints is not an answer

    def show_progress() -> None:
        replies.write("{}\n")

    gc.disable()  # collecting during MLflow's long import only slows it
    from runner.tracking import logged_cells, registry, runs, store

    requests: dict[str, Callable[..., Any]] = {
        "prepare": store.prepare,
        "log": lambda **arguments: runs.log_sweep(show_progress=show_progress, **arguments),
        "register": lambda **arguments: registry.register(show_progress=show_progress, **arguments),
        "find": store.find_sweep,
        "add_page": store.add_page,
        "logged_cells": lambda **arguments: logged_cells.read(show_progress=show_progress, **arguments),
        "download": store.download_sweep,
    }
    gc.freeze()
    gc.enable()
    show_progress()
    for line in sys.stdin:
        request = json.loads(line)
        try:
            with _heartbeat(request["uri"], show_progress):
                reply = {"value": requests[request.pop("do")](**request)}
        except Exception as error:
            reply = {"error": _cause(error)}
        replies.write(codec.dumps(reply) + "\n")


@contextlib.contextmanager
def _heartbeat(uri: str, show_progress: Callable[[], None]) -> Iterator[None]:
    """Report progress while the server answers, so that a long upload or a retry is not taken for a dead server."""
    from mlflow import MlflowClient

    done = threading.Event()

    def ask() -> None:
        while not done.wait(HEARTBEAT_S):
            with contextlib.suppress(Exception):
                MlflowClient(uri).search_experiments(max_results=1)
                show_progress()

    if not local_file(uri):
        threading.Thread(target=ask, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _cause(error: Exception) -> str:
    text = str(error).strip()
    known = re.search(r"Connection refused|Connection reset|Connection aborted|timed out|Failed to resolve", text)
    return known[0].lower() if known else text.partition("\n")[0][:300] or type(error).__name__
