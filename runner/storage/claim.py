"""Creating and locking the folder of a new sweep."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock

from runner.records.errors import UserError
from runner.storage.folder import SweepFolder


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[SweepFolder]:
    """Create and lock the folder. It is removed again if the sweep is refused."""
    folder = SweepFolder(path)
    try:
        made = [place for place in (path, *path.parents) if not place.exists()]
        _clear_if_abandoned(folder)
        if taken := next((place for place in folder.own_paths() if place.exists()), None):
            raise FileExistsError(None, None, taken)
        path.mkdir(parents=True, exist_ok=True)
        (path / ".lock").touch()  # first, as the sign that what follows is ours
        folder.jobs.mkdir()
    except FileExistsError as error:
        raise UserError(f"{error.filename} exists, and a sweep overwrites nothing. Choose another folder.") from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {path}: {error.strerror}. Choose another folder with hydra.sweep.dir=DIR."
        ) from error
    try:
        with occupying(path):
            yield folder
    finally:
        if not folder.results.exists():
            _remove_beginnings(folder)
            with contextlib.suppress(OSError):
                (path / ".lock").unlink(missing_ok=True)
                for empty in made:
                    empty.rmdir()


@contextlib.contextmanager
def occupying(folder: Path) -> Iterator[None]:
    """Lock a sweep's folder, so that only one process writes to it."""
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(folder / ".lock").acquire(timeout=0))
        except filelock.Timeout:
            raise UserError(f"The sweep in {folder} is still running. Wait for it, or stop it first.") from None
        except OSError as error:
            raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
        yield


def _clear_if_abandoned(folder: SweepFolder) -> None:
    """Remove the files of a sweep that was killed before it wrote results.json, and so left nothing to resume."""
    if (folder.path / ".lock").exists() and folder.jobs.is_dir() and not folder.results.exists():
        with occupying(folder.path):
            if not set(folder.jobs.iterdir()) - {folder.plan} and not folder.all_samples.exists():
                _remove_beginnings(folder)


def _remove_beginnings(folder: SweepFolder) -> None:
    for own in folder.jobs, folder.source, folder.revisions:
        shutil.rmtree(own, ignore_errors=True)
