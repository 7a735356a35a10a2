"""File locks that allow one measurement at a time on each device, across all users."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import filelock

from runner.machine import gpu
from runner.records.errors import UserError

FOLDER_VARIABLE = "TORCH_MATRIX_LOCK_DIR"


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
    """For work such as imports, which would disturb a measurement on any device."""
    return holding(["cpu", *gpu.visible(), *["mps"] * (sys.platform == "darwin")], holder, on_wait)


def _acquire(path: Path, holder: str, on_wait: Callable[[str], None]) -> contextlib.AbstractContextManager[object]:
    lock, note = filelock.FileLock(f"{path}.lock", mode=0o666), Path(f"{path}.holder")
    try:
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        other = "another sweep"
        with contextlib.suppress(OSError):
            other = note.read_text(errors="replace")[:300]
        on_wait(f"Waiting for {path.name}, which is in use by {other}")
        held = lock.acquire(poll_interval=0.25)
    with contextlib.suppress(OSError):
        descriptor, partial = tempfile.mkstemp(dir=path.parent)
        with os.fdopen(descriptor, "w") as file:
            file.write(f"{holder} (process {os.getpid()})")
        Path(partial).chmod(0o644)
        Path(partial).replace(note)
    return held


def _folder() -> Path:
    # Not TMPDIR, which differs from user to user and from job to job.
    shared = Path("/tmp" if os.name == "posix" else tempfile.gettempdir()) / "torch-matrix-locks"
    folder = Path(os.environ.get(FOLDER_VARIABLE) or shared)
    with contextlib.suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    return folder
