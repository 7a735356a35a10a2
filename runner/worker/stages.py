"""Telling the controller how far a long request has got."""

import contextlib
import os
from pathlib import Path

from runner.records.protocol import LOG, LOG_STAGE

LONGEST_TEXT = 100


def announce(activity: str, how_far: str = "") -> None:
    """It overwrites the last text, since emptying a file can take longer than a small model's call."""
    with contextlib.suppress(KeyError, OSError):
        file = Path(os.environ[LOG]).with_suffix(LOG_STAGE)
        with file.open("r+" if file.exists() else "w", encoding="utf-8") as stream:
            stream.write(f"{activity}\n{how_far}".ljust(LONGEST_TEXT))
