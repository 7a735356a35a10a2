"""Errors that are not bugs in the runner, and so are printed without a traceback."""

import difflib
from collections.abc import Iterable
from typing import Literal

MOST_VALUES_LISTED = 16

Status = Literal["ok", "pending", "skipped", "unsupported", "wrong", "failed", "oom", "timeout"]
# These never reach the results. The cell is tried alone if its device is busy, and a full disk stops the sweep. A
# program whose write was refused gets another sandbox, or fails. One that sets variables starts again with those,
# which its reason holds as JSON.
Trouble = Literal["busy", "disk_full", "write_refused", "sets_variables"]

# For the few reasons that other code acts on. `echo`: a rank has failed only because another one had. `missing`: a
# file, a module or a whole environment is not on this machine.
ReasonCode = Literal["not_finite", "echo", "missing"]


class UserError(Exception):
    """Something the user can fix. The message names the cause and what to type."""


class CellError(Exception):
    """One cell cannot be measured. The other cells continue."""

    def __init__(self, status: Status | Trouble, reason: str, file: str = "", code: ReasonCode | None = None) -> None:
        """`file` is the one that could not be written, if that is known."""
        super().__init__(reason)
        self.status: Status | Trouble = status
        self.reason, self.file = reason, file
        self.code: ReasonCode | None = code


class MadeRoomError(Exception):
    """A replicate lacked something that its next sandbox will have. What was being measured must be redone."""


def suggest(typed: object, valid: Iterable[str]) -> str:
    """Name the valid values nearest to a typed one, and all of them if they are few."""
    values = list(valid)
    nearest = difflib.get_close_matches(str(typed).lower(), values, n=3)
    sentences = [f"Did you mean {' or '.join(nearest)}?"] if nearest else []
    if values and len(values) <= MOST_VALUES_LISTED:
        sentences.append(f"Valid: {', '.join(values)}.")
    elif values and not nearest:
        sentences.append(f"Nearest: {', '.join(difflib.get_close_matches(str(typed), values, n=5, cutoff=0))}.")
    return " ".join(sentences)
