"""An exception as the one line that a table has room for."""

import re

import torch

from runner.records.errors import UserError

LONGEST_REASON = 300
OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE
)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(OUT_OF_MEMORY.search(str(error)))


def is_device_taken(error: BaseException) -> bool:
    """A GPU in exclusive mode, which another process holds."""
    return "busy or unavailable" in str(error)


def one_line(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the model's code called sys.exit({error.code!r})"
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = lines[0] if lines else ""
    if "failed in the TorchScript interpreter" in text:
        return _shortened(next((line for line in reversed(lines) if "Error" in line), lines[-1]))
    if place := re.search(r'^\s*File "([^"]+)", line (\d+)', str(error), re.MULTILINE):
        text = f"{text.rstrip(':')} ({place[1].rpartition('/')[2]}:{place[2]})"
    elif text.endswith(":") and len(lines) > 1:
        text = f"{text} {lines[1]}"
    return _shortened(text if isinstance(error, UserError) else f"{type(error).__name__}: {text}".rstrip(": "))


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_REASON else text[: LONGEST_REASON - 1] + "…"
