"""The process behind `Tracker`."""

import contextlib
import gc
import json
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from runner.records import codec
from runner.tracking.uri import local_file


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever MLflow prints is not an answer

    def show_progress() -> None:
        replies.write("{}\n")

    gc.disable()  # collecting during MLflow's long import only slows it
    from runner.tracking import heartbeat, logged_cells, runs, store

    requests: dict[str, Callable[..., Any]] = {
        "prepare": store.prepare,
        "log": lambda **arguments: runs.log_sweep(show_progress=show_progress, **arguments),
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
            is_local = local_file(request["uri"]) is not None
            with (
                contextlib.nullcontext()
                if is_local
                else heartbeat.while_the_store_answers(request["uri"], show_progress)
            ):
                reply = {"value": requests[request.pop("do")](**request)}
        except Exception as error:
            reply = {"error": _cause(error)}
        replies.write(codec.dumps(reply) + "\n")


def _cause(error: Exception) -> str:
    text = str(error).strip()
    known = re.search(r"Connection refused|Connection reset|Connection aborted|timed out|Failed to resolve", text)
    return known[0].lower() if known else text.partition("\n")[0][:300] or type(error).__name__
