"""A replicate's side of the conversation: one JSON line in, one JSON line out."""

import contextlib
import faulthandler
import io
import json
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import BinaryIO

from runner.records import codec
from runner.worker.replicate import Replicate


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    _prepare_process()
    replicate = Replicate()
    for line in requests:
        replies.write(answer(replicate, line).encode() + b"\n")
        replies.flush()


def answer(replicate: Replicate, line: str | bytes) -> str:
    request = json.loads(line)
    try:
        return codec.dumps({"value": getattr(replicate, request.pop("do"))(**request)})
    except BaseException as error:  # a model may call sys.exit
        with contextlib.suppress(OSError):  # the log's disk may be full
            traceback.print_exc()
        verdict = replicate.status_of(error)
        return codec.dumps({"status": verdict.status, "reason": verdict.reason})


def _prepare_process() -> None:
    faulthandler.enable()
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1)  # the controller asks where a hung replicate is
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    sys.argv = sys.argv[:1]  # a model's file may parse its arguments when imported
    tempfile.tempdir = None  # TMPDIR is now the cell's own
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, take a replicate first
