"""A sandbox for each replicate of a script, and what to do when the script cannot write in it."""

import contextlib
import dataclasses
import json
import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from runner.machine import scratch
from runner.masking.texts import masked
from runner.records import codec
from runner.records.errors import CellError, MadeRoomError, UserError
from runner.records.paths import project_of, summed_up
from runner.records.setup import Setup
from runner.sandbox import changes, confinement, replacing
from runner.sandbox.confinement import Confinement, Mechanism
from runner.sandbox.overlay import SHARED_MEMORY
from runner.sandbox.project_copy import ProjectCopy
from runner.sandbox.spare_folders import SpareFolders
from runner.workloads.script.command import OWN_VARIABLES
from runner.workloads.script.sandboxes import mechanisms
from runner.workloads.script.sandboxes.keeper import Keeper
from runner.workloads.script.sandboxes.replacements import Replacements

MOST_DISCARDED, MOST_OPEN_PATHS = 100, 20
IN_A_COPY = "The script may not write in its folder here, so it goes on in a copy of that."
UNPROTECTED = "or add task.protect=false to let it really write"
NAMED_LIKE_DATA = re.compile(r"(?!sem\.|\.).+\.[a-z][a-z0-9]{0,11}")


class Sandboxes:
    """Makes the sandboxes of one pool, and remembers what they have shown."""

    def __init__(self, folder: Path, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say
        self._replacements = Replacements()
        self._needs_a_copy = False
        self._open_paths: list[Path] = []  # outside the project, where a write was refused
        self.spares = SpareFolders(folder)
        self.discarded: dict[str, list[str]] = {}  # by cell id
        self._variables: dict[str, dict[str, str]] = {}  # by cell id, those that the script sets for torch

    def open(self, setup: Setup, copies: Mapping[str, str], writable: list[Path], name: str) -> "Sandbox":
        folder = Path(tempfile.mkdtemp(prefix="sandbox-", dir=self._folder))
        sandbox = Sandbox(
            self, setup, folder, self.discarded.setdefault(name, []), self._variables.setdefault(name, {})
        )
        replacements = self._replacements.for_cell(setup, copies, folder)
        try:
            sandbox.build(writable, self._open_paths, replacements, self._needs_a_copy)
        except OSError as error:
            sandbox.close()
            raise UserError(f"The script's sandbox cannot be built: {error.strerror} ({error.filename}).") from error
        return sandbox

    def make_room(self, file: Path | None, sandbox: "Sandbox") -> bool:
        """Prepare later sandboxes for a write that this one has refused. Return False if nothing is left to try."""
        if file is None or file.is_relative_to(sandbox.project):
            if not sandbox.is_a_copy and not self._needs_a_copy:
                self._needs_a_copy = True
                self._say(IN_A_COPY)
            return not sandbox.is_a_copy
        if sandbox.mechanism != "overlay" or file in self._open_paths or len(self._open_paths) >= MOST_OPEN_PATHS:
            return False
        self._open_paths.append(file)
        return True


class Sandbox:
    """That of one replicate. Its ranks share it."""

    def __init__(
        self, maker: Sandboxes, setup: Setup, folder: Path, discarded: list[str], variables: dict[str, str]
    ) -> None:
        self._variables, self.needs_an_interpreter = variables, bool(variables)
        self._maker, self._folder, self._discarded = maker, folder, discarded
        self._here = Path(setup.model.options["folder"]).resolve()
        self.project = project_of(self._here)
        self.mechanism: Mechanism = mechanisms.for_script(setup)
        self._confinement = Confinement(self.mechanism, project=str(self.project), temporary=os.environ.get("TMPDIR"))
        self._keeper: Keeper | None = None
        self._copy: ProjectCopy | None = None
        self._processes = 0

    @property
    def is_a_copy(self) -> bool:
        return self._copy is not None

    def build(
        self, writable: list[Path], open_paths: list[Path], replacements: dict[Path, Path | None], needs_a_copy: bool
    ) -> None:
        """Prefer the script's real paths. Only an overlay can show other files there, and not in every folder."""
        open_paths = [self._here, Path(os.path.realpath(os.path.expanduser("~"))), *open_paths]  # noqa: PTH111
        if self.mechanism == "overlay" and not needs_a_copy:
            with contextlib.suppress(OSError):
                self._keep_a_view(writable, open_paths, replacements)
                return
        if needs_a_copy or replacements:
            self._make_a_copy(replacements)
        if self.mechanism == "overlay":
            self._keep_a_view(writable, open_paths, {})
        elif self.mechanism == "landlock":
            shared = [SHARED_MEMORY] if SHARED_MEMORY.is_dir() and not _data_in_shared_memory() else []
            self._confinement = dataclasses.replace(self._confinement, writable=[*map(str, writable + shared)])

    def variables_for_a_process(self) -> dict[str, str]:
        self._processes += 1
        own = self._variables | {OWN_VARIABLES: " ".join(self._variables)} if self._variables else {}
        return own | {confinement.VARIABLE: codec.dumps(self._confinement)}

    def release(self) -> None:
        self._processes -= 1
        if not self._processes:
            self.close()

    def close(self) -> None:
        """Throw away what was written, and note what that was."""
        written = self._keeper.close() if self._keeper else []
        if self._copy:
            written += changes.changed(self._before, self._copy.listing())
            self._copy.give_back_spares()
        paths = summed_up([*self._discarded, *_worth_naming(written, self._here, self.project)], MOST_DISCARDED)
        self._discarded[:] = map(masked, paths[:MOST_DISCARDED])
        scratch.remove(self._folder)

    def explain(self, refusal: CellError) -> CellError:
        if refusal.status == "sets_variables":
            self._variables.update(json.loads(refusal.reason))
            raise MadeRoomError
        file = Path(refusal.file).resolve() if refusal.file else None
        if file and not _could_be_written(file):
            return CellError("failed", refusal.reason)  # it fails under plain `python` too
        if file and file.is_relative_to(self._folder.parent):  # our own folder, where only `chmod` can have failed
            return CellError("failed", f"under Landlock, no file can be made executable; {refusal.reason}")
        if self._maker.make_room(file, self):
            raise MadeRoomError
        what = _shown(file, self._here) if file else "a file"
        why = f"the script cannot write {what}: this system can refuse that, but not throw it away"
        return CellError("failed", f"{why}. {self._fix(file)}, {UNPROTECTED}. In full, {refusal.reason}")

    def _fix(self, file: Path | None) -> str:
        if self.mechanism == "landlock" and file is None and (data := _data_in_shared_memory()):
            return f"Move {data} elsewhere, so that a loader's workers may use {SHARED_MEMORY}"
        if file and file.is_relative_to(self.project):
            return "Give it a new name to write to, by a relative path"
        return "Give it a new path in the project to write to"

    def _keep_a_view(self, writable: list[Path], open_paths: list[Path], replacements: dict[Path, Path | None]) -> None:
        self._keeper = Keeper(
            {
                "folder": tempfile.mkdtemp(dir=self._folder),
                "writable": [*map(str, writable)],
                "open_paths": [*map(str, open_paths)],
                "replacements": {str(path): str(source) if source else None for path, source in replacements.items()},
            }
        )
        self._confinement = dataclasses.replace(self._confinement, keeper=self._keeper.pid)

    def _make_a_copy(self, replacements: dict[Path, Path | None]) -> None:
        copy = ProjectCopy(self._folder / "copy", self.project, self._maker.spares)
        replacing.replace(replacements, copy.own_place)
        self._copy = copy
        self._before = copy.listing()
        self._confinement = dataclasses.replace(self._confinement, copy=str(copy.root))


def _data_in_shared_memory() -> Path | None:
    """Something in /dev/shm that looks like the user's data. Landlock can only allow or protect all of that folder."""
    for entry in SHARED_MEMORY.iterdir():
        if os.access(entry, os.W_OK) and (entry.is_dir() or NAMED_LIKE_DATA.fullmatch(entry.name)):
            return entry
    return None


def _could_be_written(file: Path) -> bool:
    """Whether this user may change the file, or else make or remove it."""
    folder = next(parent for parent in (*file.parents, file) if os.access(parent, os.F_OK))
    return os.access(file if os.access(file, os.F_OK) else folder, os.W_OK)


def _worth_naming(written: list[str], here: Path, project: Path) -> list[str]:
    """The user's paths among those that were written, the project's first. A new folder stands for its content."""
    temporary = {Path(tempfile.gettempdir()).resolve(), Path("/tmp"), SHARED_MEMORY}
    found: dict[Path, str] = {}
    covered: set[Path] = set()
    for name in written:
        path, is_folder = Path(name), name.endswith("/")
        is_new = not os.path.lexists(path)
        if (is_folder and not is_new) or "__pycache__" in path.parts or not covered.isdisjoint(path.parents):
            continue
        covered.add(path)
        if not (is_new and path.parent in temporary - {project}):
            found[path] = _shown(path, here) + ("/" if is_folder else "")
    return [found[path] for path in sorted(found, key=lambda path: not path.is_relative_to(project))]


def _shown(path: Path, here: Path) -> str:
    home = Path(os.path.expanduser("~"))  # noqa: PTH111  it never raises
    if path.is_relative_to(here):
        return str(path.relative_to(here))
    return str("~" / path.relative_to(home)) if home.name and path.is_relative_to(home) else str(path)
