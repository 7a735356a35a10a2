"""File locks that allow one measurement at a time on each device, across all users."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock

from runner import system
from runner.machine import gpu
from runner.records.errors import UserError

FOLDER_VARIABLE = "TORCH_MATRIX_LOCK_DIR"
POLL_S = 0.25


@contextlib.contextmanager
def holding(devices: Iterable[str], holder: str, on_wait: Callable[[str], None]) -> Iterator[None]:
    """Lock the devices, waiting if needed. The system releases the locks if the process dies."""
    with contextlib.ExitStack() as held:
        for device in sorted(set(devices)):  # a fixed order prevents deadlock
            try:
                held.enter_context(_acquire(_folder() / device, holder, on_wait))
            except OSError as error:
                raise UserError(
                    f"Cannot take the machine's lock: {error}. Set {FOLDER_VARIABLE} to a shared folder."
                ) from error
        yield


def holding_all(holder: str, on_wait: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
    """Lock every device, for work such as imports, which would disturb a measurement on any of them."""
    devices = ["cpu", *gpu.visible()]
    if system.IS_MACOS:
        devices.append("mps")
    return holding(devices, holder, on_wait)


def _acquire(path: Path, holder: str, on_wait: Callable[[str], None]) -> contextlib.AbstractContextManager[object]:
    lock, note = Path(f"{path}.lock"), Path(f"{path}.holder")
    if (held := _try_lock(lock)) is None:
        other = "another sweep"
        with contextlib.suppress(OSError):
            other = note.read_text("utf-8", errors="replace")[:300]
        on_wait(f"Waiting for {path.name}, which is in use by {other}")
        while (held := _try_lock(lock)) is None:
            time.sleep(POLL_S)
    with contextlib.suppress(OSError):
        descriptor, partial = tempfile.mkstemp(dir=path.parent)
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="replace") as file:
            file.write(f"{holder} (process {os.getpid()})")
        Path(partial).chmod(0o644)
        try:
            Path(partial).replace(note)
        finally:  # in a sticky folder, another user's note stays
            Path(partial).unlink(missing_ok=True)
    return held


def _try_lock(path: Path) -> contextlib.AbstractContextManager[object] | None:
    """Take the lock without waiting, or return None if another process holds it."""
    try:
        return filelock.FileLock(path, mode=0o666).acquire(timeout=0)
    except filelock.Timeout:
        return None
    except PermissionError:  # another user's file, in a sticky folder. It can still be read, and so locked
        if sys.platform == "win32":
            raise
        import fcntl

        with contextlib.ExitStack() as opened, contextlib.suppress(BlockingIOError):
            fcntl.flock(opened.enter_context(path.open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            return opened.pop_all()
        return None


def _folder() -> Path:
    # Not TMPDIR, which differs from user to user and from job to job.
    shared = Path(tempfile.gettempdir() if system.IS_WINDOWS else "/tmp") / "torch-matrix-locks"
    folder = Path(os.environ.get(FOLDER_VARIABLE) or shared)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    return folder
