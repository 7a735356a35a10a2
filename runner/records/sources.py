"""The user's files that a sweep has stored, or knows by their hashes."""

import os
from dataclasses import dataclass, field
from pathlib import PurePath

LARGEST_STORED = 2**20  # bytes, of a file that the cells read


@dataclass(frozen=True)
class Withheld:
    """A file that the cells need and that was not copied, since git ignores it or it holds credentials."""

    place: str  # as seen from the folder in which the sweep was started
    sha256: str
    name: str | None = None  # its path below the root, if it belongs among the files in `source/`


@dataclass(frozen=True)
class Read:
    """A file that the cells turned out to read, or a folder of data that they read from."""

    path: str  # in full; a folder's ends with a slash
    digest: str  # empty for credentials, which a hash could give away
    size: int  # in bytes
    name: str | None = None  # its path in `source/`, if it is stored
    stored_digest: str = ""  # of that copy, which differs if variables stand for its secrets
    stamp: str = ""  # a hash of its times, where `digest` does not cover all of its content; for `resume`


@dataclass(frozen=True)
class Sources:
    """The user's own files, as they were when the sweep began."""

    root: str = ""  # the folder from which the files in `source/` were copied
    files: dict[str, str] = field(default_factory=dict)  # SHA-256 by path below the root
    data: dict[str, str] = field(default_factory=dict)  # SHA-256 by full path, of files that were not copied
    revisions: dict[str, str] = field(default_factory=dict)  # the commit that each revision meant
    masked: list[str] = field(default_factory=list)  # those of `files` in which variables stand for secrets
    withheld: list[Withheld] = field(default_factory=list)
    read: list[Read] = field(default_factory=list)
    started_in: str = ""  # the folder that relative paths were meant from; an earlier release did not record it
    project: str = ""  # the repository of that folder, or else that folder
    files_from: str = ""  # in a reproduction, whose other paths are the original's: where the files not stored were

    @property
    def stored_reads(self) -> dict[str, Read]:
        return {one.name: one for one in self.read if one.name}

    @property
    def not_stored(self) -> list[str]:
        """The full paths of all that a colleague needs besides the sweep."""
        stored = {one.path for one in self.stored_reads.values()}
        paths = [*self.data, *map(self.path_of, self.withheld), *(one.path for one in self.read)]
        return list({path.rstrip("/"): path for path in paths if path not in stored}.values())

    def path_of(self, withheld: Withheld) -> str:
        if withheld.name:
            return os.path.join(self.root, withheld.name)  # noqa: PTH118
        return withheld.place if withheld.place.startswith("~") else self.in_full(withheld.place)

    def in_full(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.started_in, path))  # noqa: PTH118  pathlib would keep `..`

    def shown(self, path: str) -> str:
        """A full path as the sweep's author would type it. A commit's own file is named as git does."""
        parts = PurePath(path).parts
        for commit in (one[:12] for one in self.revisions.values() if one[:12] in parts):
            return f"{commit}:{'/'.join(parts[parts.index(commit) + 1 :])}"
        if not self.project or not PurePath(path).is_relative_to(self.project):
            return path
        return os.path.relpath(path, self.started_in) + ("/" if path.endswith("/") else "")

    @property
    def withheld_code(self) -> dict[str, str]:
        """Like `files`, for the withheld files that belong among those."""
        return {one.name: one.sha256 for one in self.withheld if one.name}
