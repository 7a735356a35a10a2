"""Finding and replacing tensors in containers, dataclasses, distributions, caches and other ordinary objects."""

import collections
import copy
import copyreg
import dataclasses
import enum
import functools
import numbers
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

SEQUENCES = (list, tuple, collections.deque)
# Values that cannot change or hide a tensor.
PLAIN = (numbers.Number, str, bytes, type(None), enum.Enum, slice, range, type)


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # if nothing has imported it, there is no tensor
    return torch is not None and isinstance(value, torch.Tensor)


def children(value: Any) -> dict[Any, Any] | None:
    """A container's items or an ordinary object's attributes. None for anything else."""
    if isinstance(value, Mapping):
        return dict(value.items())
    if isinstance(value, SEQUENCES):
        return dict(enumerate(value))
    if not is_object(value):
        return None
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return slots | getattr(value, "__dict__", {})


def is_object(value: Any) -> bool:
    """Whether the value keeps its data in attributes that can be read and set."""
    kind: type = type(value)
    return _is_ordinary_class(kind)


def leaves(value: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Every value that is not a container, with its path."""
    seen = set() if seen is None else seen
    if (inside := children(value)) is None:
        yield path, value
    elif id(value) not in seen:
        if has_attributes := is_object(value):
            seen.add(id(value))  # objects may refer to each other
        for key, child in inside.items():
            yield from leaves(child, f"{path}.{key}" if has_attributes else f"{path}[{key!r}]", seen)


def tensors(value: Any, seen: set[int] | None = None) -> list[Any]:
    """The tensors among `leaves`, without making paths: this runs inside training steps."""
    if is_tensor(value):
        return [value]
    seen = set() if seen is None else seen
    if id(value) in seen:
        return []
    if is_object(value):
        seen.add(id(value))
    return [tensor for child in (children(value) or {}).values() for tensor in tensors(child, seen)]


def floats(value: Any) -> list[Any]:
    return [tensor for tensor in tensors(value) if tensor.is_floating_point()]


def map_tensors(function: Callable[[Any], Any], value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of the structure with each tensor replaced, in the order of `tensors`."""
    if is_tensor(value):
        return function(value)
    copies = {} if copies is None else copies
    if id(value) in copies or (inside := children(value)) is None:
        return copies.get(id(value), value)
    blank = copies.setdefault(id(value), object.__new__(type(value))) if is_object(value) else None
    return rebuild(value, {key: map_tensors(function, child, copies) for key, child in inside.items()}, blank)


def converted(convert: Callable[[Any], Any], value: Any) -> Any:
    """Like `map_tensors`, but a structure in which nothing changes stays the same object, as a cache must."""
    if is_tensor(value):
        return convert(value)
    return value if all(convert(tensor) is tensor for tensor in tensors(value)) else map_tensors(convert, value)


def rebuild(value: Any, inside: dict[Any, Any], blank: Any = None) -> Any:
    """A container like `value` that holds `inside`. `blank` is the new object, if others refer to it already."""
    if str(type(value)) == "<class 'torch.Size'>":  # under tracing it holds tensors, which its constructor refuses
        return tuple(inside.values()) if tensors(value) else value
    if isinstance(value, tuple):
        return type(value)(*inside.values()) if hasattr(value, "_fields") else type(value)(list(inside.values()))
    if is_object(value):
        made = object.__new__(type(value)) if blank is None else blank
        assign: Callable[..., None] = object.__setattr__
    else:
        made = copy.copy(value) if isinstance(value, dict | collections.UserDict | list | collections.deque) else {}
        assign = type(made).__setitem__
    for key, child in inside.items():
        assign(made, key, child)
    return made


def fill(template: Any, values: Any) -> Any:
    """`template` with its tensors replaced by `values`, in order."""
    remaining = iter(values)
    return map_tensors(lambda _: next(remaining), template)


def is_opaque(leaf: Any) -> bool:
    """Whether a leaf could hold tensors or state that we cannot see, as a function or a generator can."""
    if isinstance(leaf, set | frozenset):
        return any(map(is_opaque, leaf))
    is_torchs = is_tensor(leaf) or str(type(leaf)) in ("<class 'torch.dtype'>", "<class 'torch.device'>")
    return not (is_torchs or isinstance(leaf, PLAIN) or is_array(leaf))


def is_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc"


@functools.cache
def _is_ordinary_class(kind: type) -> bool:
    if issubclass(kind, (Mapping, *SEQUENCES, *PLAIN)) or hasattr(kind, "named_modules"):
        return False
    if kind is types.SimpleNamespace:
        return True
    package = kind.__module__.partition(".")[0]
    # A logger, a lock or a compiler's graph is machinery, which it is not safe to copy or put back.
    is_machinery = package in sys.stdlib_module_names or (package == "torch" and "distributions" not in kind.__module__)
    if is_machinery and not dataclasses.is_dataclass(kind):
        return False
    try:
        blank = object.__new__(kind)
    except TypeError:  # it is written in C, and keeps its data there
        return False
    return hasattr(blank, "__dict__") or bool(_slots(kind))


def _slots(kind: type) -> list[str]:
    return copyreg._slotnames(kind)  # type: ignore[attr-defined]
