"""Running uv."""

import importlib
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from runner.environments import index

PROGRAM_VARIABLE = "TORCH_MATRIX_UV"  # on a host, which has only the program
PROGRESS = re.compile(r"Downloading|Building|Prepared|Installed")
ADDRESS = re.compile(r"\(?`?\b[a-z+]+://[^\s`]+`?")
LONGEST_REASON = 600


class InstallError(Exception):
    pass


def program() -> str:
    return os.environ.get(PROGRAM_VARIABLE) or importlib.import_module("uv").find_uv_bin()


class Uv:
    def __init__(self, on_progress: Callable[[str], None]) -> None:
        self._on_progress = on_progress
        self._environment, self._index_flags = index.for_uv()
        pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")  # whose other Pythons are on no path
        folders = [self._environment.get("PATH", os.defpath), *map(str, sorted(pyenv.glob("versions/*/bin")))]
        self._environment["PATH"] = os.pathsep.join(folders)

    def pip(self, *arguments: object) -> None:
        """pip takes a version's wheel from any index. uv stops at the first with that version, if only for Windows."""
        try:
            self.run("pip", *arguments, *self._index_flags)
        except InstallError as error:
            if index.EXTRA not in self._environment or index.EXTRA in os.environ:
                raise
            try:
                self.run("pip", *arguments, *self._index_flags, without=index.EXTRA)
            except InstallError:
                raise error from None

    def run(self, *arguments: object, without: str = "") -> None:
        """Raises InstallError with uv's reason. `without` is a variable to leave out."""
        command = [program(), "--color=never", *map(str, arguments)]
        lines = []
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={name: value for name, value in self._environment.items() if name != without},
            cwd=Path.home() if PROGRAM_VARIABLE in os.environ else None,  # a host goes by its own settings
            encoding="utf-8",
            errors="replace",
        ) as process:
            assert process.stderr
            try:
                for line in process.stderr:
                    lines.append(ADDRESS.sub("an index", line.strip()))  # a reason is stored, and an address is private
                    if PROGRESS.match(lines[-1]):
                        self._on_progress(lines[-1])
            except BaseException:
                process.kill()
                raise
        if process.returncode:
            raise InstallError(_reason(lines))


def _reason(lines: list[str]) -> str:
    first = next((number for number, line in enumerate(lines) if line.startswith(("error", "×"))), 0)
    text = " ".join(re.sub(r"[×╰├─▶│]|^error:|^cause:", "", line) for line in lines[first:])
    text = " ".join(text.split()).replace("resolving dependencies Because", "resolving dependencies. Because")
    return text[:LONGEST_REASON] or "uv left no message"
