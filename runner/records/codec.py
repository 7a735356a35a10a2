"""Dataclasses to and from strict JSON."""

import dataclasses
import functools
import json
import math
import types
import typing
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
Upgrade = Callable[[type, dict[str, Any]], None]  # changes the JSON of a record of that class in place


def plain(record: Any) -> dict[str, Any]:
    """A record's fields as a dict. Nested records are not converted."""
    if not dataclasses.is_dataclass(record):
        raise TypeError(f"{type(record).__name__} is not a record")
    return vars(record)


def dumps(value: Any, indent: int | None = None) -> str:
    return json.dumps(value, default=_as_json, allow_nan=False, indent=indent)


def _as_json(record: Any) -> dict[str, Any]:
    """An interval that has no end has an infinite `high`, which is null in JSON."""
    fields = plain(record)
    return fields | {"high": None} if fields.get("high") == math.inf else fields


def decode(kind: type[T], data: Any, upgrade: Upgrade | None = None) -> T:
    """Build a record from parsed JSON. Raises TypeError if the shape is wrong; ignores fields it does not know."""
    return _decoder(typing.cast(Any, kind), upgrade)(data)


@functools.cache
def _decoder(kind: Any, upgrade: Upgrade | None) -> Callable[[Any], Any]:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (Any, types.NoneType):
        return lambda data: data
    if origin in (types.UnionType, typing.Union):
        present = [argument for argument in arguments if argument is not types.NoneType]
        inner = _decoder(present[0] if len(present) == 1 else Any, upgrade)
        return lambda data: None if data is None else inner(data)
    if origin is typing.Literal:  # a later release may add values, which are then shown as they are
        return functools.partial(_expect, str)
    if origin in (list, Sequence):
        item = _decoder(arguments[0], upgrade)
        return lambda data: [item(element) for element in _expect(list, data)]
    if origin is dict:
        value = _decoder(arguments[1], upgrade)
        return lambda data: {key: value(element) for key, element in _expect(dict, data).items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _record_decoder(kind, upgrade)
    return functools.partial(_expect, (int, float) if kind is float else kind)


def _record_decoder(kind: type, upgrade: Upgrade | None) -> Callable[[Any], Any]:
    hints = typing.get_type_hints(kind)
    fields = {one.name: _decoder(hints[one.name], upgrade) for one in dataclasses.fields(kind) if one.init}

    if hints.get("high") is float:
        fields["high"] = lambda data: math.inf if data is None else _expect((int, float), data)

    def record(data: Any) -> Any:
        _expect(dict, data)
        if upgrade:
            upgrade(kind, data)
        return kind(**{name: fields[name](value) for name, value in data.items() if name in fields})

    return record


def _expect(kind: Any, data: Any) -> Any:
    if not isinstance(data, kind):
        raise TypeError(f"expected {getattr(kind, '__name__', 'a number')}, found {data!r:.40}")
    return data
