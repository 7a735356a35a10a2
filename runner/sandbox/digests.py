"""Hashes by which a file that a model has read is known again."""

import hashlib
from pathlib import Path

from runner.ways.folder import file_digest

LARGEST_HASHED_WHOLE, PIECES, PIECE_BYTES = 64 * 2**20, 256, 2**16


def quick_digest(file: Path) -> str:
    """The SHA-256 of a small file. Of a large one, that of its size and of pieces from all over it."""
    size = file.stat().st_size
    if size <= LARGEST_HASHED_WHOLE:
        return file_digest(file)
    digest = hashlib.sha256(str(size).encode())
    with file.open("rb") as opened:
        for number in range(PIECES):
            opened.seek(number * (size - PIECE_BYTES) // (PIECES - 1))
            digest.update(opened.read(PIECE_BYTES))
    return digest.hexdigest()
