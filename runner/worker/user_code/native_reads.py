"""The files that C code opens, as safetensors, tokenizers, Arrow and SQLite do. Only Linux tells, through inotify."""

import contextlib
import ctypes
import inspect
import itertools
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

from runner.records.paths import INSTALLED

MOST_FOLDERS = 500
IN_MODIFY, IN_OPEN, IN_ISDIR = 0x2, 0x20, 0x40000000
EVENT = struct.Struct("iIII")  # the watch, what has happened, a cookie, and the length of the name that follows


@contextlib.contextmanager
def opened_in(tops: list[Path]) -> Iterator[dict[str, bool]]:
    """Afterwards, the result has the files that any process has opened below `tops`, and whether it wrote to them."""
    found: dict[str, bool] = {}
    events = -1
    if sys.platform == "linux":
        events = ctypes.CDLL(None).inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    if events < 0:
        yield found
        return
    try:
        libc = ctypes.CDLL(None)
        folders = itertools.islice(_nearest_first(tops), MOST_FOLDERS)
        watched = {libc.inotify_add_watch(events, bytes(one), IN_OPEN | IN_MODIFY): one for one in folders}
        yield found
        for watch, mask, name in _read(events):
            if name and not mask & IN_ISDIR:
                file = str(watched[watch] / name)
                found[file] = found.get(file, False) or bool(mask & IN_MODIFY)
    finally:
        with contextlib.suppress(OSError):  # the user's code may have closed it
            os.close(events)


def _nearest_first(tops: list[Path]) -> Iterator[Path]:
    """The folders, without hidden ones, environments and sweeps."""
    waiting, seen = list(tops), set()
    for folder in waiting:
        if folder not in seen:
            seen.add(folder)
            with contextlib.suppress(OSError):
                names = {entry.name: entry.is_dir(follow_symlinks=False) for entry in _listed(folder)}
                if folder in tops or names.keys().isdisjoint({"pyvenv.cfg", "results.json"}):
                    yield folder
                    inner = (name for name, is_a_folder in names.items() if is_a_folder and name not in INSTALLED)
                    waiting += [folder / name for name in sorted(inner) if not name.startswith((".", "__"))]


def _listed(folder: Path) -> "list[os.DirEntry[str]]":
    with inspect.unwrap(os.scandir)(folder) as entries:  # the plain one, or this would count as the user's listing
        return list(itertools.islice(entries, MOST_FOLDERS))


def _read(events: int) -> Iterator[tuple[int, int, str]]:
    with contextlib.suppress(OSError):  # there are no more
        while chunk := os.read(events, 2**16):
            start = 0
            while start < len(chunk):
                watch, mask, _, length = EVENT.unpack_from(chunk, start)
                start += EVENT.size + length
                yield watch, mask, os.fsdecode(chunk[start - length : start].rstrip(b"\0"))
