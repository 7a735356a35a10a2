"""The files that the cells turn out to read. Small ones of the project are stored; the others are known by a hash."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from runner.masking import names
from runner.masking.digests import files_in, folder_digest, quick_digest, stamp_of
from runner.records.samples import Facts
from runner.records.setup import Setup
from runner.records.sources import LARGEST_STORED, Read, Sources
from runner.storage import file_secrets, ignored
from runner.storage.file_secrets import CONFIG_SUFFIXES
from runner.storage.folder import SweepFolder
from runner.storage.sources import store
from runner.ways.folder import file_digest

MOST_BYTES, MOST_FILES = 16 * 2**20, 300
MANY = 8  # so many files of one kind, read from one folder, are a dataset
OUTSIDE_THE_ROOT = "project"  # a folder in `source/`


def with_reads(sources: Sources, found: Iterable[tuple[Setup, Facts]], folder: SweepFolder) -> Sources:
    """Add what these cells have read, unless the sweep knows it already."""
    files: dict[Path, str] = {}
    listed: set[Path] = set()
    datasets: set[Path] = set()
    for setup, facts in found:
        # A live model holds what it needs of its modules, and the rest of those must stay behind.
        own = (name for name in facts.files if not (setup.model.is_live and name.endswith(".py")))
        files |= {_place(name, setup, sources, folder): facts.files[name] for name in own}
        listed |= {_place(name, setup, sources, folder) for name in facts.folders}
        datasets |= {Path(place) for place in [setup.model.options.get("dataset")] if place}
    code = [Path(sources.root, name) for name in sources.files | sources.withheld_code]
    known = {
        *code,
        *datasets,
        *(Path(one.path) for one in sources.read),
        *(Path(sources.path_of(one)) for one in sources.withheld),
    }
    new = {
        file: digest
        for file, digest in files.items()
        if known.isdisjoint([file, *file.parents]) and _is_the_users(file, folder) and file.is_file()
    }
    taker = _Taker(sources, folder)
    with_code = {place for file in (*code, Path(sources.started_in, "file")) for place in file.parents}
    for place in _data_folders(list(new), listed, with_code):
        taker.add_folder(place)
        new = {file: digest for file, digest in new.items() if not file.is_relative_to(place)}
    taker.add_files(new)
    known |= {Path(one.path) for one in taker.sources.read}
    for place in sorted(listed - with_code):
        is_apart = not any(one.is_relative_to(place) or place.is_relative_to(one) for one in known)
        if is_apart and _is_the_users(place, folder) and place.is_dir() and any(files_in(place)):
            taker.add_listing(place)
            known.add(place)
    return taker.sources


def changes(sources: Sources) -> list[str]:
    """How what the cells have read differs by now."""
    changed = (Path(one.path) for one in sources.read if one.digest and digest_of(Path(one.path)) != one.digest)
    return [f"{path} {'has changed' if path.exists() else 'is gone'}" for path in changed]


def rewritten(sources: Sources) -> list[str]:
    """What has other times by now, among the things whose content a hash does not cover whole."""
    found = (one.path for one in sources.read if one.stamp and one.stamp != stamp_of(Path(one.path)))
    return [f"{path} has been written or replaced, as its times of modification show" for path in found]


def digest_of(place: Path) -> str | None:
    with contextlib.suppress(OSError):
        return folder_digest(place)[0] if place.is_dir() else quick_digest(place)
    return None


class _Taker:
    def __init__(self, sources: Sources, folder: SweepFolder) -> None:
        self.sources, self._folder = sources, folder

    def add_folder(self, place: Path) -> None:
        """Store all of it or nothing: on a part of a dataset, a program would do other work."""
        files = list(itertools.islice(files_in(place), MOST_FILES + 1))
        if self._has_room(files) and len(self._storable(files)) == len(files):
            for file in files:
                self._store(file)
        else:
            self._add(Read(f"{place}/", *folder_digest(place), stamp=stamp_of(place)))

    def add_listing(self, place: Path) -> None:
        """Only its names were read. It may be a folder of classes, or of old runs, so nothing will insist on it."""
        self._add(Read(f"{place}/", "", 0))

    def add_files(self, digests: dict[Path, str]) -> None:
        storable = self._storable(list(digests))
        for file, digest in digests.items():
            if names.may_be_credentials(file):
                self._add(Read(str(file), "", 0))
                continue
            now = quick_digest(file)
            if file in storable and digest in ("", now) and self._has_room([file]):
                self._store(file)
            else:
                self._add(Read(str(file), digest or now, file.stat().st_size, stamp=stamp_of(file) if digest else ""))

    def _storable(self, files: list[Path]) -> set[Path]:
        fitting = {file for file in files if self._name(file) and file.stat().st_size <= LARGEST_STORED}
        shared = fitting - ignored.among(file for file in fitting if not file.is_relative_to(self._folder.path))
        return set(filter(_can_be_kept_without_secrets, shared))

    def _has_room(self, files: list[Path]) -> bool:
        sizes = [*(one.size for one in self.sources.stored_reads.values()), *(file.stat().st_size for file in files)]
        return len(sizes) <= MOST_FILES and sum(sizes) <= MOST_BYTES

    def _name(self, file: Path) -> str | None:
        """Its path in `source/`. None outside the project and the code's folder, also if a link leads there."""
        root, project = Path(self.sources.root or self.sources.project), Path(self.sources.project)
        code = [Path(root, name).parent for name in self.sources.files]
        if not any(file.resolve().is_relative_to(top.resolve()) for top in (project, self._folder.revisions, *code)):
            return None
        if file.is_relative_to(root):
            return file.relative_to(root).as_posix()
        is_free = root == self._folder.source or not (root / OUTSIDE_THE_ROOT).exists()
        if file.is_relative_to(project) and is_free:
            return f"{OUTSIDE_THE_ROOT}/{file.relative_to(project).as_posix()}"
        return None

    def _store(self, file: Path) -> None:
        name = self._name(file)
        assert name
        if store(file, self._folder.source / name):
            self.sources = dataclasses.replace(self.sources, masked=[*self.sources.masked, name])
        stored_digest = file_digest(self._folder.source / name)
        self._add(Read(str(file), quick_digest(file), file.stat().st_size, name, stored_digest))

    def _add(self, read: Read) -> None:
        self.sources = dataclasses.replace(self.sources, read=[*self.sources.read, read])


def _can_be_kept_without_secrets(file: Path) -> bool:
    if names.may_be_credentials(file) or names.is_always_secret(file.parent.name) or file.parent.name.startswith("."):
        return False
    if file.suffix in CONFIG_SUFFIXES:
        return file_secrets.is_searchable(file)
    return not file_secrets.may_hold_a_secret(file)


def _place(name: str, setup: Setup, sources: Sources, folder: SweepFolder) -> Path:
    """Where a cell's file is. A revision has its own, unless git does not track it."""
    place = Path(sources.in_full(name))
    commit = sources.revisions.get(setup.revision)
    if commit and place.is_relative_to(sources.project):
        in_the_tree = folder.revisions / commit[:12] / place.relative_to(sources.project)
        return in_the_tree if in_the_tree.is_file() else place
    return place


def _is_the_users(file: Path, folder: SweepFolder) -> bool:
    is_a_build = any(one.parts[-2:] == folder.builds.parts[-2:] for one in file.parents)  # an earlier search's too
    return file.is_relative_to(folder.revisions) or not (file.is_relative_to(folder.path) or is_a_build)


def _data_folders(files: list[Path], listed: set[Path], with_code: set[Path]) -> list[Path]:
    """The folders of which a longer run would read more files. One that holds code is never taken as a whole."""
    found = set()
    for folder in set(_folders_with_more(files, listed)) - with_code:
        while folder.parent in listed - with_code:
            folder = folder.parent
        found.add(folder)
    return sorted(folder for folder in found if found.isdisjoint(folder.parents))


def _folders_with_more(files: list[Path], listed: set[Path]) -> Iterator[Path]:
    data = [file for file in files if file.suffix not in (".py", ".yaml", ".yml")]
    yield from (file.parent for file in data if file.parent in listed)
    alike = Counter((file.parent, file.suffix) for file in data)
    yield from (folder for (folder, _), count in alike.items() if count >= MANY)
    folders_alike = Counter((folder.parent, suffix) for folder, suffix in alike)  # a folder for each class
    yield from (folder for (folder, _), count in folders_alike.items() if count >= MANY)
