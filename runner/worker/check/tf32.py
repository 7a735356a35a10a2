"""Does a model compute in TF32? From Ampere on, float32 convolutions keep only 10 bits of each operand by default."""

import os
import re
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from runner.ways.structures import floats
from runner.ways.tf32 import has_tf32
from runner.worker import error_kinds
from runner.worker.tasks.task import Task

EPSILON = 2**-10
# One kernel may round its operands where another truncates them, which adds up to 1.3% over squeezenet1_0.
TOLERANCE = 0.02
FIRST_CAPABILITY = (8, 0)
OPERATORS = {"conv": "conv", "rnn": "rnn|lstm|gru", "matmul": "mm$|matmul|linear|einsum|attention|transformer"}


def is_used(eager: Task, device: torch.device) -> bool:
    """Whether `eager`, on that device, would run an operator in TF32."""
    with eager.running():
        if not (operators := _enabled_operators(device)):
            return False
        eager.state.rewind()
        batch = eager.draw(0)
        try:
            with _Float32Operators() as seen:
                eager.forward(batch)
        except Exception as error:
            if error_kinds.is_out_of_memory(error):
                raise
            return True  # some operators, such as torch.cond, cannot be watched
    return any(re.search(pattern, name) for pattern in operators for name in seen.names)


def _enabled_operators(device: torch.device) -> list[str]:
    """Return patterns for the names of the operators that may use TF32 on this device."""
    if device.type != "cuda" or torch.version.hip or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return []
    if torch.cuda.get_device_capability(device) < FIRST_CAPABILITY:
        return []
    return [pattern for operator, pattern in OPERATORS.items() if has_tf32(operator)]


class _Float32Operators(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.names: set[str] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(tensor.dtype == torch.float32 for tensor in floats(result)):
            self.names.add(func.overloadpacket.__name__)
        return result
