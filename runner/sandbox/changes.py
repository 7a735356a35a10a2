"""Finding what was written in a folder, by looking at it before and after."""

import contextlib
import os
from collections.abc import Container
from pathlib import Path

Listing = dict[str, tuple[int, int]]


def listing(folder: Path, seen_at: Path, as_a_whole: Container[str] = ()) -> Listing:
    """Give each entry below `folder` a mark that changes with it, by the path that it has below `seen_at`.

    The folders in `as_a_whole` count as one file each.
    """
    found: Listing = {}
    waiting = [(str(folder), str(seen_at).rstrip("/"))]
    while waiting:
        current, shown = waiting.pop()
        with contextlib.suppress(OSError), os.scandir(current) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False) and entry.path not in as_a_whole:
                    found[f"{shown}/{entry.name}/"] = 0, 0
                    waiting.append((entry.path, f"{shown}/{entry.name}"))
                else:
                    changed_ns = 0 if entry.is_symlink() else entry.stat().st_ctime_ns
                    found[f"{shown}/{entry.name}"] = entry.inode(), changed_ns
    return found


def changed(before: Listing, after: Listing) -> list[str]:
    """The paths that were made, changed or removed. A folder's ends in a slash."""
    return sorted({path for path, _ in before.items() ^ after.items()})
