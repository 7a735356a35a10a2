"""Tensors inside tuples, lists, dicts and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Everything that is not a container, with its path."""
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from leaves(getattr(value, field.name), f"{path}.{field.name}")
    else:
        yield path, value


def tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, tuple | list | dict):  # without making paths: this runs inside training steps
        return [tensor for item in (value.values() if isinstance(value, dict) else value) for tensor in tensors(item)]
    return [leaf for _, leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def floats(value: Any) -> list[torch.Tensor]:
    return [tensor for tensor in tensors(value) if tensor.is_floating_point()]


def map_tensors(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """The same structure with each tensor replaced, in the order of `tensors`."""
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        mapped: Any = copy.copy(value) if isinstance(value, dict) else {}
        for key, item in value.items():
            mapped[key] = map_tensors(function, item)
        return mapped
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value):
        mapped = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(mapped, field.name, map_tensors(function, getattr(value, field.name)))
        return mapped
    return value


def fill(template: Any, values: Any) -> Any:
    """`template` with its tensors replaced by `values`, in order."""
    remaining = iter(values)
    return map_tensors(lambda _: next(remaining), template)
