"""`torch.jit.trace`."""

from pathlib import Path
from typing import Any

import torch

from ..way import Example
from .graph import Graph
from .torchscript import TorchScript, describe, jit  # noqa: F401


class Trace(TorchScript, Graph):
    def prepare(self, model: Any, example: Example) -> Any:
        return self.finished(self.traced(model, example))

    def traced(self, model: Any, example: Example) -> Any:
        keep_traced_casts()
        # torch's own check would call the traced model and hide its warm-up.
        return jit("trace")(model, tuple(example.tensors), check_trace=False)

    def load(self, file: Path) -> Any:
        keep_traced_casts()
        return super().load(file)


def keep_traced_casts() -> None:
    """Turn off the JIT's autocast pass, since a trace has recorded autocast's casts already."""
    if hasattr(torch._C, "_jit_set_autocast_mode"):
        torch._C._jit_set_autocast_mode(False)
