"""A replicate's main loop: it reads a request, calls that method, and writes the answer."""

import contextlib
import faulthandler
import io
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import BinaryIO

from runner.records import protocol
from runner.worker import error_kinds
from runner.worker.replicate import TorchReplicate


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    _prepare_process()
    replicate = TorchReplicate()
    try:
        for line in requests:
            replies.write(answer(replicate, line))
            replies.flush()
    except RuntimeError as error:
        if not error_kinds.is_from_loader(error):
            raise
        replies.write(protocol.encode_reply(replicate.classify_error(error)))  # the answer to this or the next request
        replies.flush()


def answer(replicate: TorchReplicate, line: bytes) -> bytes:
    method, arguments = protocol.decode_request(line)
    try:
        return protocol.encode_reply(getattr(replicate, method)(**arguments))
    except BaseException as error:  # a model may call sys.exit
        with contextlib.suppress(OSError):  # the log's disk may be full
            traceback.print_exc()
        return protocol.encode_reply(replicate.classify_error(error))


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
