"""Changing torch's own functions, for a whole process."""

import functools
from typing import Any

from runner.ways.way import Call


def wrap(owner: Any, name: str, wrapper: Call) -> None:
    """Replace a function by `wrapper`, which gets the old one before its arguments."""
    old = getattr(owner, name)
    setattr(owner, name, functools.wraps(old)(lambda *args, **kwargs: wrapper(old, *args, **kwargs)))
