"""Passing folders of links on from one copy of a project to the next, since making a link for each file takes long."""

import contextlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

UNTOUCHED_NS = 0  # the time that a folder of links is given, so that any change to it shows


@dataclass(frozen=True)
class Links:
    """A folder that holds only a link to each file of `original`, as that was at `original_ns`."""

    original: Path
    original_ns: int
    inode: int


class SpareFolders:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._spare: dict[tuple[Path, int], list[tuple[Links, Path]]] = {}

    def take(self, original: Path, place: Path) -> Links | None:
        """Move a spare folder of links to `place`, if there is one for the original as it is now."""
        spare = self._spare.get((original, original.stat().st_mtime_ns))
        if not spare:
            return None
        links, kept = spare.pop()
        kept.rename(place)
        os.utime(place, ns=(UNTOUCHED_NS, UNTOUCHED_NS))
        return links

    def give_back(self, links: Links, place: Path) -> None:
        """Keep the folder, unless the sandbox's process has changed it."""
        with contextlib.suppress(OSError):
            found = place.lstat()
            if (found.st_ino, found.st_mtime_ns) == (links.inode, UNTOUCHED_NS):
                kept = place.rename(tempfile.mkdtemp(prefix="spare-", dir=self._folder))
                self._spare.setdefault((links.original, links.original_ns), []).append((links, kept))
