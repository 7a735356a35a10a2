"""Writing to standard output, which may be a pipe that has closed, a full disk, or nothing."""

import os
import sys

from runner.records.errors import UserError


def write(text: str, as_utf8: bool = False) -> None:
    """Write to standard output. A pipe that its reader has closed, as `head` does, changes no exit status."""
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
    """Point a broken descriptor at the null device, or Python would fail on it again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
