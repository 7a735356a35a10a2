"""Tracing takes tensors and returns tensors. These wrappers let a model keep its keywords and nested outputs."""

from typing import Any

import torch
from torch import nn

from runner.worker.source import Batch
from runner.worker.tensors import fill, map_tensors, tensors


class Flattened(nn.Module):
    def __init__(self, model: nn.Module, example: Batch) -> None:
        super().__init__()
        self._original = model
        self.training = model.training
        self._inputs = example.inputs
        self._output: Any = None

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        args, kwargs = fill(self._inputs, inputs)
        output = self._original(*args, **kwargs)
        self._output = output
        return output if isinstance(output, torch.Tensor) else tuple(tensors(output))

    def with_original_signature(self, flat: nn.Module) -> nn.Module:
        """`flat` is what was made of this module. A model of plain tensors pays for no wrapper."""
        args, kwargs = self._inputs
        is_plain = not kwargs and all(isinstance(value, torch.Tensor) for value in (*args, self._output))
        return flat if is_plain else Unflattened(flat, self._output)


class Unflattened(nn.Module):
    def __init__(self, flat: nn.Module, output: Any) -> None:
        super().__init__()
        self._flat = flat
        self._output = map_tensors(lambda _: torch.empty(0), output)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        output = self._flat(*tensors((args, kwargs)))
        return output if isinstance(output, torch.Tensor) else fill(self._output, output)
