"""Which of the user's files a model or script reads. Their content is part of what was measured."""

import builtins
import functools
import inspect
import io
import itertools
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.masking.names import is_named_as_credentials
from runner.records.paths import INSTALLED, project_of
from runner.sandbox.digests import quick_digest
from runner.worker.error_kinds import OUR_FOLDER
from runner.worker.timing.footprint import mapped_files

MOST_NOTED, MOST_HASHED = 20_000, 200  # a dataset may have millions
OF_THE_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", "/lib")


class Reads:
    def __init__(self) -> None:
        """Watch `open` from now on. A file that C code reads is seen if that maps it, or a loader first asks for it."""
        scratch = Path(tempfile.gettempdir()).parent  # TMPDIR is the cell's folder in that
        ours = scratch, OUR_FOLDER, OUR_FOLDER.with_name("hydra_plugins")
        foreign = *OF_THE_SYSTEM, sys.prefix, sys.base_prefix, *ours
        self._here = Path.cwd()
        self._foreign = [str(folder) + os.sep for folder in foreign]
        self._read: dict[str, None] = {}
        self._written: set[str] = set()
        self._modules_before = set(sys.modules)
        plain = inspect.unwrap(io.open)
        builtins.open = io.open = functools.update_wrapper(functools.partial(self._open, plain), plain)
        for name in "exists", "isfile":  # as torch.jit.load and transformers do
            asks = inspect.unwrap(getattr(os.path, name))
            setattr(os.path, name, functools.update_wrapper(functools.partial(self._ask, asks), asks))

    def files(self) -> list[Path]:
        modules = (module for name, module in list(sys.modules.items()) if name not in self._modules_before)
        imported = (vars(module).get("__file__") for module in modules if isinstance(module, type(sys)))
        names = dict.fromkeys([*filter(None, imported), *(file for *_, file in mapped_files()), *self._read])
        own = (Path(name).absolute() for name in names if self._is_the_users(name) and name not in self._written)
        found = [file for file in own if file.is_file()]
        alike = Counter((file.parent, file.suffix) for file in found)
        return sorted(found, key=lambda file: alike[file.parent, file.suffix])  # a dataset's many come last

    def digests(self, *folders: Path) -> dict[str, str]:
        """By path: from the current folder if it is in the project. Other `folders` may stand for the current one."""
        found = {}
        for file in itertools.islice(itertools.filterfalse(is_named_as_credentials, self.files()), MOST_HASHED):
            near = (folder for folder in (*folders, self._here) if file.is_relative_to(project_of(folder)))
            name = min((os.path.relpath(file, folder) for folder in near), key=len, default=str(file))
            found[name] = quick_digest(file)
        return found

    def _open(self, plain: Callable[..., Any], /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = plain(file, mode, *args, **kwargs)
        self._note(file, is_written="r" not in mode)
        return opened

    def _ask(self, plain: Callable[[Any], bool], /, path: Any) -> bool:
        if is_there := plain(path):
            self._note(path, is_written=False)
        return is_there

    def _note(self, file: Any, is_written: bool) -> None:
        if len(self._read) < MOST_NOTED and not isinstance(file, int):
            name = os.path.abspath(os.fsdecode(file))  # noqa: PTH100  without `..`
            if is_written:
                self._written.add(name)
            elif not name.endswith(".py"):
                self._read[name] = None

    def _is_the_users(self, name: str) -> bool:
        parts = Path(name).parts
        if INSTALLED.intersection(parts) or name.endswith(".so") or ".so." in name:
            return False
        here = str(self._here) + os.sep
        is_hidden = any(part.startswith(".") for part in parts[:-1]) and not name.startswith(here)  # caches and keys
        # A project may itself lie in one of these, as a copy of it does.
        foreign = (folder for folder in self._foreign if not (here.startswith(folder) and name.startswith(here)))
        return not is_hidden and not name.startswith(tuple(foreign))
