"""Finding submodules by name, and changing what they do in place."""

import fnmatch
import functools
import types
from collections.abc import Sequence
from typing import Any

from .way import Call, Mistake


def names_matching(model: Any, pattern: str) -> list[str]:
    """The names of the submodules that match. A `*` stays within one word, and a leading `model.` is optional."""
    for words in pattern.split("."), pattern.removeprefix("model.").split("."):
        names = (name for name, _ in model.named_modules() if name and name.count(".") + 1 == len(words))
        if matching := [name for name in names if all(map(fnmatch.fnmatchcase, name.split("."), words))]:
            return matching
    return []


def named_parts(model: Any, patterns: Sequence[str], key: str) -> dict[str, str]:
    """The outermost submodules that match, each with its pattern. Raises if a pattern matches none."""
    found: dict[str, str] = {}
    for pattern in patterns:
        if not (matching := names_matching(model, pattern)):
            near = [name for name, _ in model.named_modules() if name and name.count(".") <= pattern.count(".")]
            raise Mistake(f"{key}={pattern} names no submodule; the model has {', '.join(near[:12]) or 'none'}")
        found |= dict.fromkeys(matching, pattern)
    return {name: found[name] for name in outermost(list(found))}


def outermost(names: list[str]) -> list[str]:
    return [name for name in names if not any(name.startswith(f"{other}.") for other in names)]


def called_as(module: Any) -> Call:
    return module._compiled_call_impl or module._call_impl


def call_as(module: Any, call: Call | None) -> None:
    """Make the module run `call`, as `module.compile()` does. Weight names, copies and checkpoints are unaffected."""
    vars(module)["_compiled_call_impl"] = call


def wrap_forward(module: Any, wrapper: Call, name: str) -> None:
    """Make the module call `wrapper(module, forward, *args, **kwargs)`, unless it has a wrapper of that name.

    The new `forward` is a bound method, so it follows a deep copy of the module, and the weights keep their names.
    """
    old = module.forward
    names = getattr(old, "wrappers", ())
    if name in names:
        return
    inner: Any = getattr(old, "__func__", lambda self, *args, **kwargs: old(*args, **kwargs))

    @functools.wraps(inner)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(self, lambda *args, **kwargs: inner(self, *args, **kwargs), *args, **kwargs)

    vars(forward).update(wrappers=(*names, name))
    module.forward = types.MethodType(forward, module)
