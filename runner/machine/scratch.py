"""Temporary folders that outlive no command: if theirs is killed, the next one removes them."""

import contextlib
import os
import platform
import shutil
import tempfile
from pathlib import Path

import filelock

PREFIX = "torch-matrix-"
LOCK, OWNER = ".lock", ".owner"


class Scratch:
    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
        self._lock = filelock.FileLock(self.path / LOCK, thread_local=False)
        self._lock.acquire()
        (self.path / OWNER).write_text(platform.node())  # only now may others test the lock

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.release()
        remove(self.path)


def remove_abandoned() -> None:
    """Remove this machine's folders whose lock is free. Another machine's lock might not show on a shared disk."""
    for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        with contextlib.suppress(OSError):  # it is in use, another user's, or not one of these
            if not folder.is_symlink() and (folder / OWNER).read_text() == platform.node():
                with filelock.FileLock(folder / LOCK).acquire(timeout=0):
                    pass
                remove(folder)


def remove(folder: Path) -> None:
    """Remove a folder, even if parts of it are read-only, as an overlay's are."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):
        for inner in (Path(parent, name) for name in names):
            if not inner.is_symlink():
                with contextlib.suppress(OSError):
                    inner.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
