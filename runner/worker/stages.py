"""Telling the controller how far a long request has got."""

import contextlib
import os
from pathlib import Path

from runner.records.protocol import LOG, LOG_STAGE


def announce(activity: str, how_far: str = "") -> None:
    with contextlib.suppress(KeyError, OSError):
        Path(os.environ[LOG]).with_suffix(LOG_STAGE).write_text(f"{activity}\n{how_far}", "utf-8")
