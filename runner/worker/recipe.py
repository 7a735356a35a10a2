"""Running the source of a cell's `best.py`. Only `missed`, `refuse_call` and `own_function` are replaced."""

import functools
import hashlib
import importlib
import linecache
import sys
from types import CodeType, ModuleType
from typing import Any

from runner.recipes import assembly
from runner.recipes.source import source
from runner.records.errors import CellError
from runner.records.parts import Mode
from runner.records.samples import RecipeInputs
from runner.records.setup import Setup
from runner.worker.user_code.references import find

assembly.files()  # once, in the template


def imported(setup: Setup, found: RecipeInputs) -> Any:
    module = as_module(source(setup, found))
    vars(module).update(missed=_refuse_fallback, refuse_call=_refuse_fallback, own_function=find)
    vars(module).setdefault("FACTS", {})
    return module


def as_module(text: str) -> Any:
    module = ModuleType("best")
    exec(_compiled(text), vars(module))
    return module


def hook(mode: Mode, name: str) -> Any:
    """Return the function `name` from a built-in runtime's module, or a no-op if there is none."""
    file = importlib.import_module(f"runner.ways.runtimes.{mode.code}") if mode.built_in else None
    return getattr(file, name, lambda *args, **kwargs: None)


@functools.cache
def _compiled(text: str) -> CodeType:
    name = str(assembly.WAYS / f"best-{hashlib.sha256(text.encode()).hexdigest()[:8]}.py")
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name  # for tracebacks
    return compile(text, name, "exec")


def _refuse_fallback(problem: str, *_: Any) -> None:
    """Raise when a guard misses, instead of falling back: eager must never be timed under another name."""
    if error := sys.exc_info()[1]:  # a part could not be built
        raise error
    raise CellError("unsupported", f"its graph holds only for calls like the example: {problem}")
