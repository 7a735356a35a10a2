"""Which of the user's files a model or script reads. Their content is part of what was measured."""

import builtins
import contextlib
import functools
import inspect
import io
import itertools
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from runner.masking.digests import quick_digest
from runner.masking.names import may_be_credentials
from runner.records.paths import INSTALLED, project_of
from runner.records.sources import LARGEST_STORED
from runner.sandbox.revision_view import LACKING, REPOSITORY
from runner.worker.error_kinds import OUR_FOLDER
from runner.worker.timing.footprint import mapped_files
from runner.worker.user_code import native_reads

MOST_NOTED, MOST_HASHED = 20_000, 200  # a dataset may have millions
# What is downloaded to these is downloaded again elsewhere.
CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME")
SYSTEM_VARIABLE = "SYSTEMROOT"  # Windows' own folder
OPENED_BY_OTHERS = (".py", ".pyc", ".ipynb", "mlflow.db")  # by imports, by a notebook's server, by MLflow's
NAMING_SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml")
OF_THE_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/lib", "/usr/lib", "/usr/share", "/usr/include", "/usr/local")


class Reads:
    def __init__(self, *near: Path) -> None:
        """Watch `open` from now on, and whether a loader asks for a file that C code will read."""
        scratch = Path(tempfile.gettempdir()).parent  # TMPDIR is the cell's folder in that
        ours = scratch, OUR_FOLDER, OUR_FOLDER.with_name("hydra_plugins")
        caches = filter(None, map(os.environ.get, (*CACHE_VARIABLES, SYSTEM_VARIABLE)))
        of_programs = (folder for folder in os.get_exec_path() if folder.endswith("bin"))  # as compilers are sought
        foreign: tuple[str | Path, ...] = *OF_THE_SYSTEM, *of_programs, *caches, sys.prefix, sys.base_prefix, *ours
        self._here, self._near = Path.cwd(), near  # `near` are other folders of the project
        self._foreign = [os.path.abspath(folder) + os.sep for folder in foreign]  # noqa: PTH100
        self._read: dict[str, None] = {}
        self._written: set[str] = set()
        self._listed: dict[str, None] = {}
        self._pid, self._told = os.getpid(), 0
        self._from_children = tempfile.TemporaryFile("ab+", buffering=0)  # noqa: SIM115  a loader's workers inherit it
        self._modules_before = set(sys.modules)
        plain = inspect.unwrap(io.open)
        builtins.open = io.open = functools.update_wrapper(functools.partial(self._open, plain), plain)
        for name in "exists", "isfile":  # as torch.jit.load and transformers do
            asks = inspect.unwrap(getattr(os.path, name))
            setattr(os.path, name, functools.update_wrapper(functools.partial(self._ask, asks), asks))
        for name in "listdir", "scandir":
            lists = inspect.unwrap(getattr(os, name))
            setattr(os, name, functools.update_wrapper(functools.partial(self._list, lists), lists))

    @contextlib.contextmanager
    def watching_c_code(self, settings: str) -> Iterator[None]:
        """Note what is opened meanwhile. An editor may have done that, so a small file counts only if it is named.

        No other cell may run meanwhile. `settings` is text in which a file may be named, beside the user's own.
        """
        with native_reads.opened_in([self._here, *self._near, project_of(self._here)]) as opened:
            yield
        unknown = [Path(name) for name in opened if name not in self._read and not name.endswith(OPENED_BY_OTHERS)]
        self._written |= {name for name, is_written in opened.items() if is_written and name not in self._read}
        if unknown:
            texts = [file for file in self.files() if file.suffix in NAMING_SUFFIXES][:MOST_HASHED]
            words = set(re.findall(r"[\w.-]+", " ".join([settings, *map(_start_of, texts)])))
            for file in filter(Path.is_file, unknown):
                is_in_a_named_folder = file.parent.name in words and file.parent not in (self._here, *self._near)
                if words & {file.name, file.stem} or is_in_a_named_folder or file.stat().st_size > LARGEST_STORED:
                    self._note(file, is_written=False)

    def files(self) -> list[Path]:
        modules = (module for name, module in list(sys.modules.items()) if name not in self._modules_before)
        imported = (vars(module).get("__file__") for module in modules if isinstance(module, type(sys)))
        mapped = (file for *_, file in mapped_files() if file not in self._written)
        self._from_children.seek(0)
        of_children = map(os.fsdecode, self._from_children.read().split(b"\0"))
        names = dict.fromkeys(filter(None, [*imported, *mapped, *self._read, *of_children]))
        own = (Path(name).absolute() for name in names if self._is_the_users(name))
        found = [file for file in own if file.is_file()]
        alike = Counter((file.parent, file.suffix) for file in found)
        return sorted(found, key=lambda file: alike[file.parent, file.suffix])  # a dataset's many come last

    def digests(self, *counterparts: Path) -> dict[str, str]:
        """Credentials get no hash, and nor does a file that was written after it was read."""
        found = {}
        for file in self.files()[:MOST_HASHED]:
            is_hashed = not may_be_credentials(file) and str(file) not in self._written
            found[self._name(file, counterparts)] = quick_digest(file) if is_hashed else ""
        return found

    def folders(self, *counterparts: Path) -> list[str]:
        own = (Path(name) for name in self._listed if self._is_the_users(os.path.join(name, "file")))  # noqa: PTH118
        return [self._name(folder, counterparts) for folder in itertools.islice(own, MOST_HASHED)]

    def _name(self, place: Path, counterparts: tuple[Path, ...]) -> str:
        """The path from the current folder if it is in the project. `counterparts` may stand for the current one."""
        near = (folder for folder in (*counterparts, self._here) if place.is_relative_to(project_of(folder)))
        return min((os.path.relpath(place, folder) for folder in near), key=len, default=str(place))

    def _list(self, plain: Callable[[Any], Any], /, path: Any = ".") -> Any:
        if len(self._listed) < MOST_NOTED and not isinstance(path, int | None):
            self._listed[os.path.abspath(os.fsdecode(path))] = None  # noqa: PTH100
        return plain(path)

    def _open(self, plain: Callable[..., Any], /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        opened = plain(file, mode, *args, **kwargs)
        self._note(file, is_written="r" not in mode)
        return opened

    def _ask(self, plain: Callable[[Any], bool], /, path: Any) -> bool:
        is_there = plain(path)
        if is_there and not str(path).endswith(".py"):  # `inspect` asks that of every source file that it shows
            self._note(path, is_written=False)
        return is_there

    def _note(self, file: Any, is_written: bool) -> None:
        if len(self._read) < MOST_NOTED and not isinstance(file, int):
            name = os.path.abspath(os.fsdecode(file))  # noqa: PTH100  without `..`
            if is_written:
                self._written.add(name)
            elif name not in self._written and name not in self._read and not name.endswith(".pyc"):
                self._read[name] = None
                self._tell_the_parent(name)

    def _tell_the_parent(self, name: str) -> None:
        if self._told < MOST_HASHED and os.getpid() != self._pid:
            self._told += 1
            with contextlib.suppress(OSError):  # the child may have closed all that it inherited
                self._from_children.write(os.fsencode(name) + b"\0")

    def _is_the_users(self, name: str) -> bool:
        parts = Path(name).parts
        if INSTALLED.intersection(parts) or name.endswith((".so", LACKING, REPOSITORY)) or ".so." in name:
            return False
        if any(part.startswith("models--") for part in parts):  # a hub's cache, wherever `cache_dir` has put it
            return False
        here = str(self._here) + os.sep
        is_hidden = any(part.startswith(".") for part in parts[:-1]) and not name.startswith(here)  # caches and keys
        # A project may itself lie in one of these, as a copy of it does.
        foreign = (folder for folder in self._foreign if not (here.startswith(folder) and name.startswith(here)))
        return not is_hidden and not name.startswith(tuple(foreign))


def _start_of(file: Path) -> str:
    with inspect.unwrap(io.open)(file, encoding="utf-8", errors="replace") as opened:
        return opened.read(LARGEST_STORED)
