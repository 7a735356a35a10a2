"""The folder in which environments and other large things are kept between commands."""

import atexit
import contextlib
import os
import platform
from pathlib import Path

USERS = ".users"


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch-matrix"


def mark_as_in_use(folder: Path) -> None:
    """Keep `clean` from removing the folder while this process lives."""
    mark = folder / USERS / f"{os.getpid()}@{platform.node()}"
    with contextlib.suppress(OSError):
        mark.parent.mkdir(exist_ok=True)
        mark.touch()
        atexit.register(mark.unlink, missing_ok=True)


def users(folder: Path) -> list[tuple[int, str]]:
    """The processes that have marked the folder, each with its machine. A killed one has left its mark."""
    marks = (mark.name.partition("@") for mark in (folder / USERS).glob("*@*"))
    return [(int(pid), node) for pid, _, node in marks]
