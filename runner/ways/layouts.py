"""A structure without its tensors, as JSON, and how to put tensors back into it."""

import collections
import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .structures import SEQUENCES, children, is_array, is_opaque, is_tensor
from .way import Refusal

CLASSES: dict[str, Any] = {"builtins:dict": dict, "builtins:list": list, "builtins:tuple": tuple}


def layout_of(value: Any, path: str) -> Any:
    if is_tensor(value):
        return "tensor"
    kind, inside = type(value), children(value)
    if inside is None and (is_opaque(value) or is_array(value)):
        raise Refusal(f"{path} is a {kind.__name__}, which a captured graph cannot return")
    if inside is None:
        return {"value": value}
    name = f"{kind.__module__}:{kind.__qualname__}"
    CLASSES[name] = kind
    named = zip(getattr(value, "_fields", inside), inside.values(), strict=True)
    items = [[key, layout_of(child, f"{path}[{key!r}]")] for key, child in named]
    return {"class": name, "is_sequence": isinstance(value, SEQUENCES), "items": items}


def builder(layout: Any, imports: bool) -> Callable[[Iterator[Any]], Any]:
    """Return a function that fills the layout with tensors. Classes are looked up here, once, to keep calls fast."""
    if layout == "tensor":
        return next
    if "value" in layout:
        return lambda _: layout["value"]
    kind, parts = class_of(layout, imports), [(key, builder(child, imports)) for key, child in layout["items"]]
    if kind is dict:
        return lambda flat: {key: part(flat) for key, part in parts}
    if layout["is_sequence"]:
        return lambda flat: getattr(kind, "_make", kind)([part(flat) for _, part in parts])
    is_mapping = issubclass(kind, Mapping)

    def build(flat: Iterator[Any]) -> Any:
        made = kind() if is_mapping else object.__new__(kind)
        for key, part in parts:
            (kind.__setitem__ if is_mapping else object.__setattr__)(made, key, part(flat))
        return made

    return build


def class_of(layout: dict[str, Any], imports: bool) -> Any:
    """Find the layout's class. Failing that, make a tuple or dict class of its name, with items as attributes."""
    module, _, name = layout["class"].partition(":")
    if layout["class"] in CLASSES and (imports or module == "builtins"):
        return CLASSES[layout["class"]]
    if imports:
        with contextlib.suppress(ImportError, AttributeError):
            return functools.reduce(getattr, name.split("."), importlib.import_module(module))
    name, keys = name.rpartition(".")[2], [key for key, _ in layout["items"]]
    if layout["is_sequence"]:
        return collections.namedtuple(name, keys) if keys and isinstance(keys[0], str) else type(name, (tuple,), {})
    return type(name, (dict,), {str(key): property(lambda self, key=key: self[key]) for key in keys})  # type: ignore[misc]
