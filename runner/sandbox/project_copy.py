"""A copy of the user's project for a replicate to run in, where no overlay can cover the project itself.

Every folder is a real one, since `os.walk` does not follow links. Files are copied while they are few, and then linked.
"""

import collections
import errno
import os
import shutil
from pathlib import Path

from runner.sandbox import changes
from runner.sandbox.spare_folders import UNTOUCHED_NS, Links, SpareFolders

MOST_COPIED_FILES, MOST_COPIED_BYTES = 2000, 256 * 2**20
MOST_ENTRIES = 500_000
CROWDED_FOLDER = 200  # entries; such a folder holds data, and gets no part of what may be copied
TOOLS_FOLDERS = {".git", "__pycache__", "node_modules", "multirun", "mlartifacts"}


class ProjectCopy:
    def __init__(self, root: Path, project: Path, spares: SpareFolders) -> None:
        """Build the copy below `root`, which stands for `/` and links to all else, so that `../data` is found too."""
        self.root, self._project, self._spares = root, project, spares
        self._files_left, self._bytes_left, self._entries_left = MOST_COPIED_FILES, MOST_COPIED_BYTES, MOST_ENTRIES
        self._links: dict[Path, Links] = {}  # the folders that hold only links to the user's files, by place
        root.symlink_to(os.sep)
        self.own_place(project).unlink(missing_ok=True)
        waiting = collections.deque([project])
        while waiting:  # nearest first
            folder = waiting.popleft()
            if links := spares.take(folder, self._place(folder)):
                self._links[self._place(folder)] = links
            else:
                waiting += self._fill(folder)

    def listing(self) -> changes.Listing:
        return changes.listing(self.root, seen_at=Path("/"), as_a_whole=set(map(str, self._links)))

    def give_back_spares(self) -> None:
        for place, links in self._links.items():
            self._spares.give_back(links, place)

    def own_place(self, path: Path) -> Path:
        """Where the path is in the copy, with no link on the way there."""
        self._open(path.parent)
        return self._place(path)

    def _place(self, path: Path) -> Path:
        return self.root / path.relative_to(path.anchor)

    def _fill(self, folder: Path) -> list[Path]:
        """Copy or link a folder's files, and return its subfolders that are still to be filled."""
        changed_ns, content = folder.stat().st_mtime_ns, list(os.scandir(folder))
        self._entries_left -= len(content)
        if self._entries_left < 0:
            raise OSError(errno.E2BIG, f"it holds more than {MOST_ENTRIES:,} files", str(self._project))
        copy, subfolders, linked = self._place(folder), [], 0
        copy.mkdir()
        for entry in content:
            place = f"{copy}{os.sep}{entry.name}"
            if entry.is_symlink():
                os.symlink(self._target_of(Path(entry)), place)  # noqa: PTH211  pathlib would double the time
            elif entry.is_dir() and self._is_the_users(Path(entry)):
                subfolders.append(Path(entry))
            elif entry.is_file() and self._may_copy(entry, len(content)):
                shutil.copy2(entry, place)
            else:
                os.symlink(entry.path, place)  # noqa: PTH211
                linked += 1
        if content and linked == len(content):
            os.utime(copy, ns=(UNTOUCHED_NS, UNTOUCHED_NS))
            self._links[copy] = Links(folder, changed_ns, copy.stat().st_ino)
        return subfolders

    def _target_of(self, link: Path) -> Path:
        target = link.readlink()
        return self._place(target) if target.is_relative_to(self._project) else target

    def _is_the_users(self, folder: Path) -> bool:
        """Whether the folder is readable, and no tool's, no environment and not the one that holds this copy."""
        if folder.name in TOOLS_FOLDERS or folder in self.root.parents or not os.access(folder, os.R_OK | os.X_OK):
            return False
        return not (folder / "pyvenv.cfg").exists() and not (folder / "conda-meta").exists()

    def _may_copy(self, file: os.DirEntry[str], neighbours: int) -> bool:
        is_code = file.name.endswith(".py")  # always copied: `Path(__file__).resolve()` must stay in the copy
        if not is_code and (neighbours > CROWDED_FOLDER or self._files_left <= 0):
            return False
        size = file.stat().st_size
        if not os.access(file, os.R_OK) or (not is_code and size > self._bytes_left):
            return False
        self._files_left, self._bytes_left = self._files_left - 1, self._bytes_left - size
        return True

    def _open(self, folder: Path) -> None:
        """Make each step to the folder a real folder of links, so that nothing is written through a link."""
        for step in reversed([folder, *folder.parents]):
            place = self._place(step)
            if not os.path.lexists(place):  # it is new, or its parent could not be listed
                place.symlink_to(step)
            if place.is_symlink():
                real = place.resolve()
                place.unlink()
                place.mkdir()
                if real.is_dir() and os.access(real, os.R_OK):
                    for entry in real.iterdir():
                        (place / entry.name).symlink_to(entry)
