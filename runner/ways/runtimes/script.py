"""`torch.jit.script`."""

from typing import Any

from ..aliases import unwrapped
from ..way import Example
from .graph import refuse_cache
from .torchscript import TorchScript, describe, jit  # noqa: F401


class Script(TorchScript):
    def prepare(self, model: Any, example: Example) -> Any:
        refuse_cache(example)
        return self.finished(jit("script")(unwrapped(model)))
