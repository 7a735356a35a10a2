"""The repository as a commit has it, with the files that git does not track. A revision's model runs in this."""

import filecmp
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.records.parts import split_reference
from runner.records.setup import WORKING_TREE, Setup

# Beside a revision's tree: the files that git tracks now and not in it, the repository's path, and the view.
LACKING, REPOSITORY, VIEW = ".lacking", ".repository", ".view"
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
SOURCE_FOLDERS = ("src", "lib", "python", ".")


@dataclass(frozen=True)
class View:
    tree: Path
    repository: Path

    @classmethod
    def of(cls, setup: Setup) -> "View | None":
        """None for the working tree, and for a reproduction, which has only the stored code."""
        if setup.revision == WORKING_TREE:
            return None
        places = [split_reference(reference)[0] for reference in setup.model.functions.values()]
        paths = [Path(place) for place in (*places, *setup.import_paths)]
        for tree in (folder for path in paths for folder in (path, *path.parents) if folder.name):
            if tree.with_suffix(VIEW).is_dir():
                return cls(tree, Path(os.fsdecode(tree.with_suffix(REPOSITORY).read_bytes())))
        return None

    def make(self) -> None:
        if not self.tree.with_suffix(VIEW).exists():
            self._link(Path(), self._lacking())
            self.tree.with_suffix(REPOSITORY).write_bytes(bytes(self.repository))

    def counterparts(self, folder: Path) -> list[Path]:
        """A folder of the repository in the view, and in the tree. Empty for any other folder."""
        if not folder.is_relative_to(self.repository):
            return []
        return [top / folder.relative_to(self.repository) for top in (self.tree.with_suffix(VIEW), self.tree)]

    def foreign_among(self, files: Iterable[Path]) -> Iterator[Path]:
        """The files that were read from the working tree, though the commit has other content or lacks them."""
        lacking = self._lacking()
        for file in map(Path.resolve, files):
            if file.is_relative_to(self.repository):
                name = file.relative_to(self.repository)
                own = self.tree / name
                if name.as_posix() in lacking or (own.is_file() and not filecmp.cmp(file, own, shallow=False)):
                    yield name

    def _lacking(self) -> set[str]:
        return set(json.loads(self.tree.with_suffix(LACKING).read_text()))

    def _link(self, folder: Path, lacking: set[str]) -> None:
        view = self.tree.with_suffix(VIEW) / folder
        view.mkdir()
        committed, present = (
            {one.name: one for one in (top / folder).iterdir()} for top in (self.tree, self.repository)
        )
        for name, source in (present | committed).items():
            sides = committed.get(name), present.get(name)
            if all(side and side.is_dir() and not side.is_symlink() for side in sides):
                self._link(folder / name, lacking)
            elif name in committed or (folder / name).as_posix() not in lacking:
                (view / name).symlink_to(source)


def installed_roots(tree: Path) -> list[Path]:
    """The folders of a repository's packages that are installed as well. Imports must look there first."""
    projects = {
        file.parent for name in PROJECT_FILES for above in ("", "*/", "*/*/") for file in tree.glob(above + name)
    }
    roots = (project / name for project in sorted(projects | {tree}) for name in SOURCE_FOLDERS)
    return [root for root in roots if root.is_dir() and any(map(_is_installed, importable_in(root)))]


def importable_in(root: Path) -> set[str]:
    modules = {file.stem for file in root.glob("*.py")} | {file.parent.name for file in root.glob("*/*.py")}
    return {name for name in modules if name.isidentifier()} - sys.stdlib_module_names


def _is_installed(name: str) -> bool:
    """Whether it is found by other means than the current folder or PYTHONPATH, which a revision follows anyway."""
    found = None if name in sys.modules else importlib.util.find_spec(name)
    if found is None:
        return False
    places = [Path(place) for place in (found.origin, *(found.submodule_search_locations or ())) if place]
    return not any(place.parent == Path.cwd() for place in places)
