"""Writing to standard output, which may be a pipe that has closed, a full disk, or nothing."""

import os
import sys

from runner.records.errors import UserError


def write(text: str, as_utf8: bool = False) -> None:
    """A reader that has had enough, such as `head`, changes no exit status."""
    if sys.stdout is None:
        raise UserError("Cannot write the output: standard output is closed.")
    try:
        encoding = "utf-8" if as_utf8 else sys.stdout.encoding
        sys.stdout.buffer.write(text.encode(encoding, "backslashreplace" if as_utf8 else "replace"))
        sys.stdout.buffer.flush()
    except OSError as error:
        discard(sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise UserError(f"Cannot write the output: {error.strerror}.") from error


def discard(descriptor: int) -> None:
    """Or Python would fail on the same stream again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
