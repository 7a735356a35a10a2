"""The user's project, put together again in a temporary folder, for a reproduction or on a host.

Each file lies below that folder at its original full path. So paths from the current folder, and from a module's
`__file__`, lead where they led.
"""

import contextlib
import dataclasses
import itertools
import math
import os
from pathlib import Path, PurePath

from runner import system
from runner.masking import vault
from runner.masking.texts import in_each_text
from runner.records.errors import UserError
from runner.records.setup import Setup
from runner.records.sources import Sources
from runner.sandbox.revision_view import LACKING, View
from runner.storage.archive import stays_inside
from runner.storage.file_secrets import CONFIG_SUFFIXES
from runner.storage.folder import SweepFolder
from runner.storage.sources import copy, has_digest, relocated

MOST_COPIED_FILES, MOST_COPIED_BYTES = 2000, 256 * 2**20
LEVELS_ABOVE = 2  # so far up does `..` lead to the user's own files


class Workspace:
    def __init__(self, top: Path, sources: Sources) -> None:
        self.top, self._sources = top, sources
        self._held: set[PurePath] = set()
        self.folder = self.path(sources.started_in)  # the current one
        self.folder.mkdir(parents=True, exist_ok=True)

    def path(self, original: str | PurePath) -> Path:
        place = PurePath(os.path.normpath(original))
        parts = place.parts[1:] if place.anchor else place.parts
        if ".." in parts:
            raise UserError(f"The sweep lists a file outside its own folder ({original}); nothing was copied.")
        return self.top.joinpath(*parts)

    def unpack(self, stored: SweepFolder) -> None:
        """Write the sweep's own copies, with their secrets."""
        for name, (original, _) in stored_files(self._sources, stored).items():
            file = self.new_file(original)
            copy(stored.source / name, file)
            if name in self._sources.masked and name.endswith(CONFIG_SUFFIXES):
                file.write_bytes(vault.revealed_file(file.read_bytes()))

    def has(self, original: str | PurePath) -> bool:
        return os.path.lexists(self.path(original))

    def new_file(self, original: str | PurePath) -> Path:
        """Where to write a file. All are written before anything is linked, or one might be written through a link."""
        self._held.add(PurePath(original))
        self.path(original).parent.mkdir(parents=True, exist_ok=True)
        return self.path(original)

    def copy_in(
        self,
        original: str | PurePath,
        source: Path,
        most_files: int | None = MOST_COPIED_FILES,
        most_bytes: float = MOST_COPIED_BYTES,
    ) -> None:
        """Copy a file, or a folder with the nearest files first, as far as there is room. `link` then adds the rest.

        Through a link, a module's `__file__` would lead elsewhere, and a write would reach the user's own file.
        """
        waiting, room = [(PurePath(original), source)], most_bytes
        for target, place in itertools.islice(waiting, most_files):
            if self.has(target) and not place.is_dir():
                continue
            if place.is_dir():
                self.new_file(target).mkdir(exist_ok=True)
                waiting += [(target / entry.name, entry) for entry in sorted(place.iterdir())]
            elif place.is_file() and place.stat().st_size <= room:
                room -= place.stat().st_size
                copy(place, self.new_file(target))

    def link(self, original: str | PurePath, source: Path) -> None:
        """Show `source` at the original path. What is there already stays."""
        self._held.add(PurePath(original))
        if system.IS_WINDOWS:  # where few may link, and removing a junction can remove what it leads to
            self.copy_in(original, source, most_files=None, most_bytes=math.inf)
        else:
            _merge(source, self.path(original), self.top)

    def show_the_rest_of(self, folder: Path) -> None:
        """Let relative paths that the sweep knows nothing of lead to what is in and around this folder."""
        if system.IS_WINDOWS:
            self.copy_in(self._sources.started_in, folder)
            return
        pairs = zip([folder, *folder.parents], [self.folder, *self.folder.parents], strict=False)
        for source, target in list(pairs)[: 1 + LEVELS_ABOVE]:
            if target.is_relative_to(self.top):
                _merge(source, target, self.top)

    def make_views(self, setups: list[Setup]) -> None:
        """Give each revision its own current folder, as in the original. Call this when all files are there."""
        names = {commit[:12] for commit in self._sources.revisions.values()}
        places = {Path(one) for setup in setups for one in (*setup.model.functions.values(), *setup.import_paths)}
        folders = (folder for place in places for folder in (place, *place.parents))
        for tree in {self.path(folder) for folder in folders if folder.name in names}:
            if self._sources.project and tree.is_dir() and tree.resolve() == tree:
                lacking = tree.with_suffix(LACKING)
                if not os.path.lexists(lacking):
                    lacking.write_text("[]")
                View(tree, self.path(self._sources.project)).make()

    def placed(self, setup: Setup) -> Setup:
        """The setup with its paths leading here."""
        setup = relocated(setup, self._moved_if_held)
        model = dataclasses.replace(setup.model, options=in_each_text(self._with_its_path_moved, setup.model.options))
        task = dataclasses.replace(setup.task, options=in_each_text(self._with_its_path_moved, setup.task.options))
        setup = dataclasses.replace(setup, model=model, task=task)
        return setup.with_values({"model.folder": str(self.folder)}) if "folder" in model.options else setup

    def _moved_if_held(self, path: Path) -> Path:
        is_held = not self._held.isdisjoint([path, *path.parents]) or any(path in one.parents for one in self._held)
        return self.path(path) if is_held else path

    def _with_its_path_moved(self, text: str) -> str:
        """Move a full path, alone or after `=`, that leads into the project, or to files that are held here."""
        flag, equals, value = ("", "", text) if PurePath(text).is_absolute() else text.partition("=")
        path = PurePath(value)
        if not path.is_absolute() or path.is_relative_to(self.top) or len(path.parts) < 2:
            return text
        project = PurePath(self._sources.project or self._sources.started_in)
        is_in_the_project = len(project.parts) > 1 and path.is_relative_to(project)
        is_held = not self._held.isdisjoint([path, *path.parents]) or any(path == one.parent for one in self._held)
        return f"{flag}{equals}{self.path(path)}" if is_in_the_project or is_held else text


def stored_files(sources: Sources, stored: SweepFolder) -> dict[str, tuple[str, str]]:
    """By name in `source/`, each file's original path and its hash. Raises unless all are there, and intact."""
    found = {name: (str(PurePath(sources.root, name)), digest) for name, digest in sources.files.items()}
    found |= {name: (one.path, one.stored_digest) for name, one in sources.stored_reads.items()}
    for name in *found, *sources.withheld_code:
        if not stays_inside(name):
            raise UserError(f"The sweep lists a source file outside its own folder ({name}); nothing was copied.")
    for name, (_, digest) in found.items():
        if not has_digest(stored.source / name, digest):
            raise UserError(
                f"{stored.source / name} is missing or was changed. Use the sweep's whole folder, or its run id."
            )
    return found


def _merge(source: Path, target: Path, top: Path) -> None:
    if any(folder.is_symlink() for folder in target.parents if folder.is_relative_to(top)):
        return  # that is the user's own folder
    if not os.path.lexists(target):
        would_hide_a_module = Path(f"{target}.py").is_file() and os.path.isfile(source / "__init__.py")  # noqa: PTH113
        if not would_hide_a_module:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(source)
    elif target.is_dir() and not target.is_symlink() and source.is_dir():
        with contextlib.suppress(PermissionError):
            for entry in source.iterdir():
                if entry != top.parent:
                    _merge(entry, target / entry.name, top)
