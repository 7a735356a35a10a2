"""Importing torchvision without Dynamo, which takes as long as torch does and 170 MB in every template."""

import contextlib
import importlib
import sys
import types
from collections.abc import Iterator
from typing import Any

DYNAMO = "torch._dynamo.utils"


class _StandIn(types.ModuleType):
    """Stands in for Dynamo's utils. `roi_align` imports one function, for deterministic algorithms on a GPU only."""

    def is_compile_supported(self, device_type: str) -> bool:
        return importlib.import_module(DYNAMO).is_compile_supported(device_type)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.leave()  # another torchvision needs more of it
        return getattr(importlib.import_module(DYNAMO), name)

    def leave(self) -> None:
        if sys.modules.get(DYNAMO) is self:
            del sys.modules[DYNAMO]


@contextlib.contextmanager
def without_dynamo() -> Iterator[None]:
    stand_in = _StandIn(DYNAMO)
    sys.modules.setdefault(DYNAMO, stand_in)
    try:
        yield
    finally:
        stand_in.leave()
