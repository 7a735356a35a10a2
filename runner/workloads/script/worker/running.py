"""Setting a script up as `python` would, and running it in this process."""

import builtins
import importlib.machinery
import os
import runpy
import sys
import types
from pathlib import Path

from runner.masking.vault import revealed
from runner.records.parts import split_reference
from runner.records.setup import Setup
from runner.sandbox.confinement import Confinement
from runner.sandbox.revision_view import installed_roots
from runner.worker.error_kinds import OUR_FOLDER
from runner.workloads.script.command import command_of, file_of, where_they_part


class Running:
    def __init__(self, setup: Setup, confinement: Confinement) -> None:
        """Move to the script's current folder. That is the user's own, unless the sandbox has had to make a copy."""
        self._copy, self._project = confinement.copy, Path(confinement.project)
        self._command = [revealed(word) for word in command_of(setup)]
        self._is_module = self._command[0] == "-m"
        self._file = file_of(setup)
        self.script = Path(f"{self._copy}{self._file}")
        started_in, here = Path.cwd(), Path(setup.model.options["folder"]).resolve()
        is_as_typed = (here / self._command[0]).resolve() == self._file.resolve()  # not so on another machine
        self._typed = self._command[0] if is_as_typed and not self._copy else str(self.script)
        os.chdir(f"{self._copy}{here}")
        if Path.cwd() != started_in:
            os.environ["PWD"] = str(Path.cwd())
        inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        others = [one for one in sys.path if one in inherited or Path(one).resolve() != started_in]
        first = Path.cwd() if self._is_module else self.script.resolve().parent
        top, tree = where_they_part(self._file, Path(split_reference(setup.model.options["script"])[0]))
        roots = (
            [root for root in installed_roots(tree) if str(root) in setup.import_paths] if setup.import_paths else []
        )
        own = [str(top / root.relative_to(tree)) for root in roots]  # a revision's packages, before any installed copy
        sys.path[:] = [str(first), *map(self._in_the_copy, own + others)]

    def run(self) -> None:
        arguments = self._command[2:] if self._is_module else self._command[1:]
        sys.argv = [self._typed, *map(self._in_the_copy, arguments)]
        if self._is_module:
            runpy.run_module(self._command[1], run_name="__main__", alter_sys=True)
            return
        file = os.path.join(Path.cwd(), self._typed)  # noqa: PTH118  Python keeps a `./`, and pathlib would not
        main = sys.modules["__main__"] = types.ModuleType("__main__")
        loader = importlib.machinery.SourceFileLoader("__main__", file)
        vars(main).update(__file__=file, __cached__=None, __loader__=loader, __builtins__=builtins)
        exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(main))

    def is_own_file(self, name: str) -> bool:
        """Whether a traceback's file is the user's, and not a library's."""
        path = Path(self.as_the_user_knows(name))
        is_near = path.is_relative_to(self._project) or path.is_relative_to(self._file.parent)
        return is_near and "-packages" not in name and not path.is_relative_to(OUR_FOLDER)

    def as_the_user_knows(self, text: str) -> str:
        """The text with real paths in the place of the copy's."""
        return text.replace(self._copy, "")

    def _in_the_copy(self, word: str) -> str:
        """Map an absolute path in the project, alone or after `=`, into the copy. Paths under `sys.prefix` stay."""
        flag, equals, value = ("", "", word) if word.startswith(os.sep) else word.partition("=")
        if not self._copy or not value.startswith(os.sep):
            return word
        path = Path(os.path.realpath(value))
        if not path.is_relative_to(self._project) or path.is_relative_to(Path(sys.prefix).resolve()):
            return word
        return f"{flag}{equals}{self._copy}{path}"
