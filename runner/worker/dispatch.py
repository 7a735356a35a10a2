"""A replicate's main loop: it reads a request, calls that method, and writes the answer."""

import contextlib
import dataclasses
import faulthandler
import functools
import io
import json
import os
import re
import sys
import tempfile
import traceback
from pathlib import Path
from typing import BinaryIO

from runner import system
from runner.masking import texts, vault
from runner.masking.settings import revealed_setup
from runner.records import protocol
from runner.records.errors import CellError
from runner.records.setup import Setup
from runner.worker import error_kinds, main_thread
from runner.worker.replicate import TorchReplicate

TIMED = ("turn", "phases", "steps_apart", "ceiling_turn")  # asked in every round, and answered with numbers


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    _prepare_process()

    def converse_and_exit() -> None:
        try:
            _converse(requests, replies)
        finally:
            os._exit(0)

    if os.environ.pop(protocol.SHARES_MAIN_THREAD, None):
        main_thread.share(converse_and_exit)
    _converse(requests, replies)


def _converse(requests: BinaryIO, replies: BinaryIO) -> None:
    replicate = TorchReplicate()
    try:
        for line in requests:
            replies.write(answer(replicate, line))
            replies.flush()
    except RuntimeError as error:
        if not error_kinds.is_from_loader(error):
            raise
        replies.write(_error_reply(replicate, error))  # the answer to this or the next request
        replies.flush()


def answer(replicate: TorchReplicate, line: bytes) -> bytes:
    method, arguments = protocol.decode_request(line)
    try:
        revealed = {name: _revealed(value) for name, value in arguments.items()}
        reply = protocol.encode_reply(getattr(replicate, method)(**revealed))
        return reply if method in TIMED else _without_secrets(reply)
    except BaseException as error:  # a model may call sys.exit
        with contextlib.suppress(OSError):  # the log's disk may be full
            traceback.print_exc()
        return _error_reply(replicate, error)
    finally:
        if method not in TIMED:
            _tell_secrets()


def _tell_secrets() -> None:
    """Leave beside the log the secrets that the user's code has put into the environment, as dotenv does."""
    with contextlib.suppress(KeyError, OSError):
        Path(os.environ[protocol.LOG]).with_suffix(protocol.LOG_SECRETS).write_text(json.dumps([*vault.known()]))


def _revealed(argument: object) -> object:
    if isinstance(argument, protocol.Baseline):
        return dataclasses.replace(argument, setup=revealed_setup(argument.setup))
    return revealed_setup(argument) if isinstance(argument, Setup) else argument


def _without_secrets(reply: bytes) -> bytes:
    """Mask any known secret in an answer, as in a compiler's reason for compiling again, which can quote a value."""
    secrets = [value for value in texts.distinct_values() if json.dumps(value)[1:-1].encode() in reply]
    if not secrets:
        return reply
    pattern = re.compile("|".join(map(re.escape, secrets)))
    return protocol.encode_reply(
        texts.in_each_text(functools.partial(pattern.sub, texts.MASK), json.loads(reply)["value"])
    )


def _error_reply(replicate: TorchReplicate, error: BaseException) -> bytes:
    found = replicate.classify_error(error)
    return protocol.encode_reply(CellError(found.status, texts.masked(found.reason), found.file, found.code))


def _prepare_process() -> None:
    faulthandler.enable()
    system.print_stack_when_asked()  # the controller asks where a hung replicate is
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):  # the log is in UTF-8, whatever the code page
            stream.reconfigure(encoding="utf-8", errors=stream.errors, line_buffering=True)
    sys.argv = sys.argv[:1]  # a model's file may parse its arguments when imported
    tempfile.tempdir = None  # TMPDIR is now the cell's own
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, take a replicate first
