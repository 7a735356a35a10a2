"""The model as it is."""

from typing import Any

from ..aliases import unwrapped
from ..way import Example, Runtime


class Eager(Runtime):
    def prepare(self, model: Any, example: Example) -> Any:
        return unwrapped(model)
