"""A copy of the user's folder for a script to write in. What is large is linked, until something writes to it."""

import collections
import os
import shutil
from pathlib import Path

LARGEST_COPIED_FILE, MOST_COPIED_BYTES = 2**20, 64 * 2**20
LARGEST_OPENED_FOLDER, MOST_ENTRIES = 1000, 5000
_realpath = os.path.realpath  # the original; `guard_writes` wraps it for the script


def real_path(path: Path) -> Path:
    return Path(_realpath(path))


class Mirror:
    """A tree of links and copies that mirrors the whole file system, so that `../data` is found too."""

    def __init__(self, root: Path) -> None:
        self.root = root.parent.resolve() / root.name

    def reset(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)  # the last replicate's
        self.root.symlink_to(os.sep)
        self.open(self.root)

    def place(self, real: Path) -> Path:
        return self.root / real.relative_to(real.anchor)

    def open(self, folder: Path) -> None:
        """Turn each link on the way to the folder into a folder of links."""
        for step in reversed([one for one in (folder, *folder.parents) if one.is_relative_to(self.root)]):
            if step.is_symlink() and step.is_dir():
                real = real_path(step)
                step.unlink()
                step.mkdir()
                for name in os.listdir(real) if os.access(real, os.R_OK) else ():  # noqa: PTH208
                    (step / name).symlink_to(real / name)
            elif step != folder and not step.exists() and (real := Path(os.sep, step.relative_to(self.root))).is_dir():
                step.symlink_to(real)  # its parent could not be listed
                self.open(step)

    def own(self, path: Path, keeps_content: bool = True) -> None:
        """Replace the link at `path` with a copy, so that writing to it changes nothing outside the mirror."""
        self.open(path)
        if path.is_symlink() and (path.is_file() or not path.exists()):
            real = real_path(path)
            path.unlink()
            if keeps_content and real.exists():
                shutil.copy2(real, path)

    def lay_over(self, folder: Path, files: Path) -> None:
        """Link the entries of `files` into `folder`, replacing entries of the same name."""
        self.open(folder)
        for entry in files.iterdir():
            place = folder / entry.name
            if entry.is_dir() and not entry.is_symlink() and place.is_dir():
                self.lay_over(place, entry)
            else:
                place.unlink(missing_ok=True)
                place.symlink_to(entry)

    def copy_the_small(self, folder: Path) -> None:
        """Copy the small files under `folder`, nearest first: native code would write through a link unnoticed."""
        waiting, entries, size = collections.deque([folder]), 0, 0
        while waiting and entries < MOST_ENTRIES:
            self.open(current := waiting.popleft())
            for entry in sorted(current.iterdir(), key=lambda one: one.suffix != ".py"):
                entries += 1
                if not os.access(entry, os.R_OK):
                    continue
                if entry.is_dir() and _is_worth_opening(entry) and not self.root.is_relative_to(real_path(entry)):
                    waiting.append(entry)
                elif entry.is_file() and entry.stat().st_size <= min(LARGEST_COPIED_FILE, MOST_COPIED_BYTES - size):
                    size += entry.stat().st_size
                    self.own(entry)


def _is_worth_opening(folder: Path) -> bool:
    if folder.name.startswith((".", "__pycache__")) or folder.name in ("multirun", "mlartifacts", "node_modules"):
        return False
    with os.scandir(folder) as entries:
        names = [entry.name for _, entry in zip(range(LARGEST_OPENED_FOLDER), entries, strict=False)]
    return len(names) < LARGEST_OPENED_FOLDER and "pyvenv.cfg" not in names
