"""Finding the code that a config names."""

import functools
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from runner.records.errors import UserError, suggest
from runner.records.parts import split_reference


def built_in(kind: str, name: str) -> ModuleType:
    module = f"runner.worker.{kind}.{name}"
    if importlib.util.find_spec(module) is None:
        raise UserError(f"`{name}` is none of the built-in {kind}. Name your own code as path/to/file.py:name.")
    return importlib.import_module(module)


def find(reference: str) -> Any:
    """The object behind `path/to/file.py:name` or `package.module:name`."""
    place, name = split_reference(reference)
    if not place.endswith(".py") and "." in place and not _is_module(place):
        place, _, owner = place.rpartition(".")  # a `_target_` such as net.Classifier.from_config
        name = f"{owner}.{name}"
    module = _import_file(Path(place)) if place.endswith(".py") else _import_module(place)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        defined = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise UserError(f"{place} defines no `{name}`. {suggest(name, defined)}".strip()) from None


def _is_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def _import_module(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name and f"{name}.".startswith(f"{error.name}."):
            raise UserError(f"There is no module {name}. Install it, or give a file: path/to/file.py:name.") from None
        raise


@functools.cache
def _import_file(path: Path) -> ModuleType:
    """Import a file, under its own name where possible, so that its neighbours and its package can import it too."""
    root, name = path.parent, path.stem
    while (root / "__init__.py").exists():
        root, name = root.parent, f"{root.name}.{name}"
    sys.path.insert(0, str(root))
    sys.path.insert(0 if root == path.parent else len(sys.path), str(path.parent))
    top = sys.modules.get(name.partition(".")[0])
    is_taken = top is not None and root not in Path(getattr(top, "__file__", None) or "/").parents
    if all(word.isidentifier() for word in name.split(".")) and not is_taken:
        return importlib.import_module(name)
    spec = importlib.util.spec_from_file_location(f"user_file_{len(sys.modules)}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)  # TorchScript finds the source through this
    spec.loader.exec_module(module)
    return module


def arguments_named(function: Callable[..., Any], offered: dict[str, Any], key: str) -> dict[str, Any]:
    """Select the offered arguments that the user's function takes. `key` names its config option in errors."""
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name not in offered and parameter.default is parameter.empty and not is_variadic:
            raise UserError(f"the function of {key} takes `{name}`, and can be given only {', '.join(offered)}")
    return {name: value for name, value in offered.items() if name in parameters}
