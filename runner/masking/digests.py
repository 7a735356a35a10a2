"""Hashes by which a file or a folder that a model has read is known again."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from runner.masking.texts import without_evident_secrets
from runner.records.text import as_bytes, as_text
from runner.ways.folder import file_digest

LARGEST_HASHED_WHOLE, PIECES, PIECE_BYTES = 64 * 2**20, 256, 2**16
LARGEST_SEARCHED = 2**15
MOST_LISTED = 20_000


def quick_digest(file: Path) -> str:
    """The SHA-256 of a file, less its secrets. Of a large one, that of its size and of pieces from all over it."""
    size = file.stat().st_size
    if size <= LARGEST_SEARCHED:  # a password could be guessed from the hash of its file and the masked copy
        return hashlib.sha256(as_bytes(without_evident_secrets(as_text(file.read_bytes())))).hexdigest()
    if size <= LARGEST_HASHED_WHOLE:
        return file_digest(file)
    digest = hashlib.sha256(str(size).encode())
    with file.open("rb") as opened:
        for number in range(PIECES):
            opened.seek(number * (size - PIECE_BYTES) // (PIECES - 1))
            digest.update(opened.read(PIECE_BYTES))
    return digest.hexdigest()


def files_in(folder: Path) -> Iterator[Path]:
    """Its files, in one order on every machine, without hidden ones and Python's caches. Links are followed once."""
    seen = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        visible = (name for name in folders if not name.startswith(".") and name != "__pycache__")
        folders[:] = sorted(name for name in visible if os.path.realpath(Path(parent, name)) not in seen)
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(files) if not name.startswith(".")))


def folder_digest(folder: Path) -> tuple[str, int]:
    """Hash the names and sizes of a folder's first files, which may be too many to read. Also returns their bytes."""
    files = itertools.islice(files_in(folder), MOST_LISTED)
    sizes = {file.relative_to(folder).as_posix(): file.stat().st_size for file in files}
    return hashlib.sha256(ascii(sizes).encode()).hexdigest(), sum(sizes.values())


def stamp_of(place: Path) -> str:
    """Hash the times of a folder's files or of a large file, whose digests can miss a change. Empty for any other."""
    if place.is_file() and place.stat().st_size <= LARGEST_HASHED_WHOLE:
        return ""
    files = itertools.islice(files_in(place), MOST_LISTED) if place.is_dir() else [place]
    return hashlib.sha256(ascii([file.stat().st_mtime_ns for file in files]).encode()).hexdigest()
