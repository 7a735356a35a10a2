"""The errors that are not bugs of ours, and so print without a traceback."""

import difflib
from collections.abc import Iterable

MOST_VALUES_LISTED = 16
DISK_FULL = "disk_full"  # what a worker answers in place of a status: no cell is at fault, and the sweep stops


class UserError(Exception):
    """Something the user can fix. The message names the cause and what to type."""


class CellError(Exception):
    """One cell cannot be measured. The others go on."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason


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
