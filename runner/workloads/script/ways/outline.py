"""The plain values that an object leads to, also through its class and the globals that its code names."""

import dis
import functools
import sys
import sysconfig
import types
from typing import Any

import torch

DEEPEST_OUTLINE = 10
MOST_BYTES_READ = 2**25  # of an array; a larger one is sampled
LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def outline_of(value: Any, seen: set[int], depth: int = DEEPEST_OUTLINE) -> int:
    """A hash that differs once any of them has changed. It takes microseconds for each row of a list."""
    if isinstance(value, int | float | str | None):
        return hash(repr(value))
    if isinstance(value, torch.Tensor):
        return hash((id(value), 0 if value.is_inference() else value._version))
    if type(value).__name__ in ("ndarray", "memmap"):
        is_read_whole = value.nbytes <= MOST_BYTES_READ
        return hash((value if is_read_whole else value.flat[:: value.size // 64]).tobytes())
    if not depth or id(value) in seen or (parts := parts_of(value)) is None:
        return id(value)
    seen.add(id(value))
    return hash(tuple(outline_of(part, seen, depth - 1) for part in parts))


def parts_of(value: Any) -> list[Any] | None:
    if isinstance(value, list | tuple | set):
        return list(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, types.FunctionType):
        return read_by(value) if is_users(value.__module__) else None
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if is_users(value.__module__) else None
    if isinstance(value, types.ModuleType):
        is_own = is_users(value.__name__)
        return [one for name, one in vars(value).items() if not name.startswith("__")] if is_own else None
    if isinstance(value, types.MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    members = getattr(value, "__dict__", None)
    return [type(value), *members.values()] if isinstance(members, dict) else None


def read_by(function: types.FunctionType) -> list[Any]:
    codes, found = [function.__code__], []
    for code in codes:
        codes += [one for one in code.co_consts if isinstance(one, types.CodeType)]
        names = (one.argval for one in dis.get_instructions(code) if one.opname == "LOAD_GLOBAL")
        found += [function.__globals__.get(name) for name in names]
    cells = (cell for cell in function.__closure__ or () if cell != types.CellType())  # an empty one has no contents
    return [*found, *(cell.cell_contents for cell in cells)]


def is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None)
    return module == "__main__" or bool(file and not file.startswith(LIBRARY_FOLDERS))
