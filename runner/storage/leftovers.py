"""Removing the builds and temporary folders that a killed command has left behind."""

import contextlib
import os
import platform
from collections.abc import Iterator
from pathlib import Path

from runner.machine import scratch
from runner.records.errors import UserError
from runner.records.protocol import EVIDENCE
from runner.storage.claim import occupying
from runner.storage.folder import SweepFolder
from runner.storage.trust import state_file

SUFFIX = ".building"


@contextlib.contextmanager
def building_in(folder: SweepFolder) -> Iterator[None]:
    """Leave a note, outside the sweep, that leads the next command to its builds if this block does not end well."""
    note = None
    with contextlib.suppress(OSError, RuntimeError):  # there may be no home to write to
        note = _notes() / (state_file(str(folder.path)).name + SUFFIX)
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(os.fsencode(folder.path))
    yield
    with contextlib.suppress(OSError):
        if note:
            note.unlink()


def remove(builds_too: bool = True) -> None:
    """Remove what no running command holds. A sweep that is being resumed is held, and keeps its builds."""
    scratch.remove_abandoned()
    if not builds_too:
        return
    with contextlib.suppress(OSError, RuntimeError):
        for note in _notes().glob(f"*{SUFFIX}"):
            folder = SweepFolder(Path(os.fsdecode(note.read_bytes())))
            with contextlib.suppress(UserError):  # it is still running
                if folder.builds.is_dir() and not folder.link_leading_out():
                    with occupying(folder.path):
                        remove_builds(folder)
                note.unlink()


def remove_builds(folder: SweepFolder, but_for: list[str] | None = None) -> None:
    """Remove what `resume` can build again, except for the cells with these ids."""
    for build in folder.builds.glob("*"):
        if build.name in (but_for or ()):
            continue
        if not (build / EVIDENCE).exists():
            scratch.remove(build)
        for part in build.glob("*/"):
            scratch.remove(part)
    with contextlib.suppress(OSError):  # unless something is left
        folder.builds.rmdir()


def _notes() -> Path:
    """A folder for each machine, since the locks of one may not show on another that shares the home folder."""
    return state_file(f"builds on {platform.node()}")
