"""Describing a call's arguments as JSON, and how another call differs from the example."""

import contextlib
import hashlib
import inspect
from collections.abc import Iterator
from typing import Any

from .sizes import free_sizes
from .structures import SEQUENCES, children, is_array, is_object, is_opaque, is_tensor
from .way import Example


def takes_of(model: Any, example: Example, is_strict: bool) -> dict[str, Any]:
    """Describe the calls that a program built on `example` accepts.

    Unless `is_strict`, tensors may have any size, and an opaque value matches any other of its class.
    """
    parameters: list[inspect.Parameter] = []
    with contextlib.suppress(ValueError):  # compiled code has no signature
        parameters = list(inspect.signature(getattr(type(model), "called", model.forward)).parameters.values())
    defaults = (one for one in parameters if type(one.default) in (bool, int, float, str, type(None)))
    takes = {
        "positional": [one.name for one in parameters if one.kind < one.VAR_POSITIONAL],
        "keywords": [one.name for one in parameters if one.kind == one.KEYWORD_ONLY],
        "defaults": {one.name: repr(one.default) for one in defaults},
        "is_strict": is_strict,
    }
    arguments, inputs = described(takes, example.args, example.kwargs, takes_arrays=False)
    sizes = free_sizes(example.sizes, {path: arguments[path]["shape"] for path in inputs})
    return takes | {"arguments": arguments, "sizes": sizes}


def tensor_paths(takes: dict[str, Any]) -> list[str]:
    return [path for path, description in takes["arguments"].items() if isinstance(description, dict)]


def free_axes(takes: dict[str, Any]) -> list[dict[int, Any]]:
    """For each tensor of a call, map each axis whose size may change to its entry in `takes["sizes"]`."""
    paths = tensor_paths(takes)
    return [{axis: size for size in takes["sizes"] for own, axis in size[2] if own == path} for path in paths]


def described(takes: dict[str, Any], args: Any, kwargs: Any, takes_arrays: bool) -> tuple[dict[str, Any], Any]:
    """Describe each value in a call, and collect its tensors, both by path. A default value counts as left out."""
    seen: set[int] = set()
    values = {}
    for name, argument in by_name(takes, args, kwargs).items():
        for path, value in nodes(argument, name, seen):
            is_input = is_tensor(value) or (takes_arrays and is_array(value))
            values[path] = value if is_input else as_text(value, takes["is_strict"])
    return description_of(takes, values, kwargs)


def described_flat(takes: dict[str, Any], args: Any, kwargs: Any) -> tuple[dict[str, Any], Any]:
    """Like `described`, for a program that takes arrays and no containers."""
    values = by_name(takes, args, kwargs)
    for name, value in values.items():
        if not (is_tensor(value) or is_array(value)):
            values[name] = repr(value) if isinstance(value, int | float | str | None) else f"a {type(value).__name__}"
    return description_of(takes, values, kwargs)


def by_name(takes: dict[str, Any], args: Any, kwargs: Any) -> dict[str, Any]:
    names = [*takes["positional"], *(f"args[{index}]" for index in range(len(takes["positional"]), len(args)))]
    named = dict(zip(names, args, strict=False))
    if twice := named.keys() & kwargs.keys():
        raise TypeError(f"got multiple values for argument {twice.pop()!r}")
    return named | kwargs


def description_of(takes: dict[str, Any], values: dict[str, Any], kwargs: Any) -> tuple[dict[str, Any], Any]:
    """`values` has the tensors of a call, and the text of all else in it."""
    found: dict[str, Any] = {}
    inputs = {}
    for path, value in values.items():
        if not isinstance(value, str):
            inputs[path], dtype = value, str(value.dtype).removeprefix("torch.")
            found[path] = {"dtype": dtype, "shape": list(value.shape), "device": str(getattr(value, "device", "cpu"))}
        elif value != takes["defaults"].get(path):
            found[path] = value
    others = [name for name in kwargs if name not in (*takes["positional"], *takes["keywords"])]
    if len(others) > 1:
        found["**kwargs"] = ", ".join(others)  # the model sees their order
    return found, inputs


def misfit(takes: dict[str, Any], found: dict[str, Any]) -> str | None:
    for path in found | takes["arguments"]:
        given, built = found.get(path), takes["arguments"].get(path)
        if given != built and not is_other_size(takes, path, given):
            return f"`{path}` is {in_words(given)}, and was {in_words(built, ranges_of(takes, path))} when it was built"
    if takes["is_strict"]:
        for _, _, places in takes["sizes"]:
            if len({found[path]["shape"][axis] for path, axis in places}) > 1:
                return f"{' and '.join(f'dimension {axis} of `{path}`' for path, axis in places)} must be equal"
    return None


def is_other_size(takes: dict[str, Any], path: str, given: Any) -> bool:
    """Whether a tensor differs from the example's only in sizes that may change."""
    built, ranges = takes["arguments"].get(path), ranges_of(takes, path)
    if not isinstance(given, dict) or not isinstance(built, dict) or given | {"shape": built["shape"]} != built:
        return False
    allowed = [ranges.get(axis, (size, size)) for axis, size in enumerate(built["shape"])]
    fits = [least <= size <= most for size, (least, most) in zip(given["shape"], allowed, strict=False)]
    return (len(given["shape"]) == len(allowed) and all(fits)) or not takes["is_strict"]


def ranges_of(takes: dict[str, Any], path: str) -> dict[int, tuple[int, int]]:
    return {axis: (least, most) for least, most, places in takes["sizes"] for own, axis in places if own == path}


def in_words(description: Any, ranges: Any = ()) -> str:
    if not isinstance(description, dict):
        return description or "left out"
    sizes = ["{} to {}".format(*ranges[a]) if a in ranges else str(n) for a, n in enumerate(description["shape"])]
    return f"{description['dtype']}[{', '.join(sizes)}] on {description['device']}"


def nodes(value: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    yield path, value
    if id(value) not in seen:
        if is_object(value):  # objects may refer to each other
            seen.add(id(value))
        for key, child in (children(value) or {}).items():
            yield from nodes(child, f"{path}[{key!r}]", seen)


def as_text(value: Any, is_strict: bool) -> str:
    kind, inside = type(value).__name__, children(value)
    if inside is not None:
        return f"a {kind} of {len(inside) if isinstance(value, SEQUENCES) else ', '.join(map(repr, inside))}"
    if is_array(value):
        return f"a NumPy array ({hashlib.sha256(value.tobytes() + str(value.shape).encode()).hexdigest()[:8]})"
    return f"a {kind}" if is_opaque(value) and not is_strict else repr(value)
