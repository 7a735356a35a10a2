"""Setting a script up as `python` would, but in a mirror of its folder, and running it in this process."""

import ast
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from runner.records import scripts
from runner.records.parts import split_reference
from runner.records.setup import Setup
from runner.worker.script.mirror import Mirror


class Running:
    def __init__(self, setup: Setup, copies: Mapping[str, str], is_first: bool) -> None:
        """Build the mirror, which later ranks share. `copies` has the user's files from when the sweep began."""
        options = setup.model.options
        self._command, self._folder = scripts.command_of(setup), Path(options["folder"]).resolve()
        self.mirror = Mirror(Path(tempfile.gettempdir(), "mirror"))
        self.project, self._started_in = _project_of(self._folder), Path.cwd()
        usual = Path(os.path.normpath(self._folder / options["place"]))
        self.script = self.mirror.place(usual)
        if is_first:
            self._fill_the_mirror(usual, Path(split_reference(options["script"])[0]), copies)

    def _fill_the_mirror(self, usual: Path, given: Path, copies: Mapping[str, str]) -> None:
        (mirror := self.mirror).reset()
        mirror.open(mirror.place(self._folder))
        if given.resolve() != usual.resolve():
            over, files = _where_they_part(usual, given)  # it is a revision's, or a stored sweep's
            mirror.lay_over(mirror.place(over), files)
        else:
            for original, copy in copies.items():
                mirror.own(place := mirror.place(Path(original).parent.resolve() / Path(original).name), False)
                shutil.copyfile(copy, place)
        mirror.own(self.script)
        for folder in dict.fromkeys([self.script.parent, mirror.place(self._folder), mirror.place(self.project)]):
            mirror.copy_the_small(folder)

    def add(self, file: Path, lines: list[str]) -> None:
        """Copy `file` beside the script, and insert `lines` after the script's docstring and `__future__` imports."""
        self.mirror.own(beside := self.script.with_name(file.name), keeps_content=False)
        beside.write_bytes(file.read_bytes())
        text = self.script.read_bytes()
        body = ast.parse(text).body
        opening = [node for node in body if getattr(node, "module", None) == "__future__"]
        is_documented = bool(body) and isinstance(getattr(body[0], "value", None), ast.Constant)
        old = text.splitlines(keepends=True)
        at = opening[-1].end_lineno if opening else body[0].end_lineno if is_documented else body[0].lineno - 1
        self.script.write_bytes(b"".join([*old[:at], *(f"{line}\n".encode() for line in lines), *old[at:]]))

    def run(self) -> None:
        here = self.mirror.place(self._folder)
        os.chdir(here)
        os.environ["PWD"] = str(here)
        is_module = self._command[0] == "-m"
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        others = [one for one in sys.path if one in inherited or Path(one).resolve() != self._started_in]
        sys.path[:] = [str(here if is_module else self.script.parent), *map(self._mirrored, others)]
        sys.argv = [str(self.script), *map(self._mirrored, self._command[1 + is_module :])]
        if is_module:
            runpy.run_module(self._command[1], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(self.script), run_name="__main__")

    def _mirrored(self, word: str) -> str:
        """Map an absolute path in the project, alone or after `=`, into the mirror. Paths under `sys.prefix` stay."""
        flag, equals, value = ("", "", word) if word.startswith(os.sep) else word.partition("=")
        path = Path(os.path.realpath(value)) if os.path.isabs(value) else None  # noqa: PTH117
        if path is None or not path.is_relative_to(self.project) or path.is_relative_to(Path(sys.prefix).resolve()):
            return word
        return f"{flag}{equals}{self.mirror.place(path)}"


def _project_of(folder: Path) -> Path:
    """The repository that the folder is in, or else the folder."""
    return next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)


def _where_they_part(usual: Path, given: Path) -> tuple[Path, Path]:
    """The two paths without the ending that they share."""
    while usual.name and usual.name == given.name:
        usual, given = usual.parent, given.parent
    return usual, given
