"""A plain function of tensors."""

import functools
from typing import Any

from runner.records.errors import UserError
from runner.ways.aliases import as_module
from runner.worker.data.source import Source, random_inputs
from runner.worker.user_code.references import find


def validate(function: str, **_: Any) -> None:
    found = find(function)
    if isinstance(found, type) or not callable(found):
        raise UserError(f"model.function={function} is no function. For a class, use model=custom model.factory=...")


def load(function: str, kwargs: dict[str, Any], input_shape: list[int] | None) -> Source:
    found = find(function)
    return Source(as_module(functools.partial(found, **kwargs) if kwargs else found), random_inputs(input_shape or []))
