"""Watching a script's writes, to leave its checkpoints out of the steps and to name a file that is refused.

The sandbox protects the user's files. Nothing here is needed for that.
"""

import errno
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from runner.sandbox.confinement import Confinement, Mechanism
from runner.workloads.script.ways.patching import wrap
from runner.workloads.script.worker.import_hooks import when_imported

# How a refusal reads, also from libraries that give no error number.
BY_AN_OVERLAY = (
    r"Read-only file system|Value too large for defined data type|Invalid cross-device link|Device or resource busy"
    r"|readonly database|unable to open database file|File .* cannot be opened"
)
REFUSALS = {"overlay": re.compile(BY_AN_OVERLAY), "landlock": re.compile(f"{BY_AN_OVERLAY}|Permission denied")}
CHANGES = {"open", "os.mkdir", "os.remove", "os.rename", "shutil.rmtree"}  # Python's audit events
WRITING = os.O_WRONLY | os.O_RDWR
QUOTED_PATH = re.compile(r"""['"\u2018]([^'"\u2019]+)['"\u2019]|(?:^|: )([^\s:]*[./][^\s:]+): """)


class Writes:
    def __init__(self, mechanism: Mechanism, on_checkpoint: Callable[[], None]) -> None:
        self._mechanism, self._on_checkpoint = mechanism, on_checkpoint
        self._unnamed: dict[BaseException, Any] = {}  # the file behind each error of a library that does not name it
        self._database: Any = None
        self._before_writing: Callable[[Any], None] = lambda name: None

    def attach(self) -> None:
        scripted = torch.jit.ScriptModule, torch.jit.RecursiveScriptModule
        for owner in torch, torch.serialization, torch.export, torch.jit, *scripted:
            wrap(owner, "save", functools.partial(self._save, "f"))
        save_file = functools.partial(self._save, "filename")
        when_imported("safetensors.torch", lambda module: wrap(module, "save_file", save_file))
        when_imported("sqlite3", lambda module: wrap(module, "connect", self._connect))
        if self._mechanism != "none":
            for name in "rename", "replace":
                wrap(os, name, _rename)

    def foresee_refusals(self, confinement: Confinement, on_refusal: Callable[[Path], None]) -> None:
        """Report a write in the project before it fails: a script that catches the error would do other work."""

        def before_writing(name: Any, event: str = "open") -> None:
            if not isinstance(name, str | bytes | os.PathLike):
                return
            path = Path(os.path.realpath(os.fsdecode(name)))
            exists = os.access(path, os.F_OK)
            changes_something = event == "open" or (not exists if event == "os.mkdir" else exists)
            is_ours = "__pycache__" in path.parts or any(map(path.is_relative_to, confinement.writable))
            is_the_users = path.is_relative_to(confinement.project) and not is_ours
            if changes_something and is_the_users and os.access(path if exists else path.parent, os.W_OK):
                on_refusal(path)

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in CHANGES and (event != "open" or arguments[2] & WRITING):
                before_writing(arguments[0], event)

        self._before_writing = before_writing
        sys.addaudithook(audit)

    def refusal(self, error: BaseException, printed: str) -> tuple[bool, Path | None]:
        """Whether the sandbox may have ended the script by refusing a write, and the file if that is known."""
        if not (pattern := REFUSALS.get(self._mechanism)):
            return False, None
        for cause in _causes(error):
            if pattern.search(str(cause)):
                return True, self._file_of(cause)
        if isinstance(error, SystemExit | subprocess.CalledProcessError):  # the cause was only printed
            for line in reversed(printed.splitlines()):
                if pattern.search(line):
                    return True, _path_in(line)
        return False, None

    def _file_of(self, error: BaseException) -> Path | None:
        is_of_sqlite = type(error).__module__ == "sqlite3"
        named = getattr(error, "filename2", None) or getattr(error, "filename", None)
        name = self._database if is_of_sqlite else self._unnamed.get(error, named)
        if isinstance(name, str | bytes | os.PathLike):
            return Path(os.fsdecode(name)).absolute()
        return _path_in(str(error).strip().rpartition("\n")[2])

    def _save(self, keyword: str, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        target = args[1] if len(args) > 1 else kwargs.get(keyword)
        self._on_checkpoint()
        self._before_writing(target)
        try:
            return save(*args, **kwargs)
        except Exception as error:
            self._unnamed = {error: target}
            raise

    def _connect(self, connect: Callable[..., Any], database: Any, *args: Any, **kwargs: Any) -> Any:
        self._database = os.fsdecode(database).removeprefix("file:").partition("?")[0]
        return connect(database, *args, **kwargs)


def _rename(rename: Callable[..., None], /, src: Any, dst: Any, **folders: Any) -> None:
    """Rename, or else copy and remove: two overlays count as two disks, and so may an overlay's own layers."""
    try:
        rename(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or folders:
            raise
        source, target = Path(os.fsdecode(src)), Path(os.fsdecode(dst))
        if source.is_dir() and not source.is_symlink():
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
            shutil.rmtree(source)
        else:
            target.unlink(missing_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
            source.unlink()


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _path_in(line: str) -> Path | None:
    found = QUOTED_PATH.search(line)
    return Path(found[1] or found[2]).absolute() if found else None
