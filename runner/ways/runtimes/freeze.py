"""`torch.jit.trace`, then `torch.jit.freeze`."""

from typing import Any

from ..way import Example, Refusal
from .torchscript import describe, jit  # noqa: F401
from .trace import Trace


class Freeze(Trace):
    copies_weights = True

    def prepare(self, model: Any, example: Example) -> Any:
        if example.trains:
            raise Refusal("freezing turns the weights into constants, which cannot train")
        return self.finished(jit("freeze")(self.traced(model, example)))
