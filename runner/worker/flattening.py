"""Tracing and exporting take tensors and return tensors. Wrapped, a model keeps its keywords and nesting."""

from types import SimpleNamespace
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
        self._seen = SimpleNamespace(inputs=example.inputs, output=None)  # where export does not look

    @property
    def example(self) -> tuple[torch.Tensor, ...]:
        return tuple(tensors(self._seen.inputs))

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        args, kwargs = fill(self._seen.inputs, inputs)
        output = self._original(*args, **kwargs)
        self._seen.output = output
        return output if isinstance(output, torch.Tensor) else tuple(tensors(output))

    def learn_output_layout(self) -> None:
        """For a model that was made elsewhere, so that nothing has called this wrapper."""
        self(*self.example)

    def with_original_signature(self, flat: Any) -> Any:
        """`flat` is what was made of this module. A model of plain tensors pays for no wrapper."""
        args, kwargs = self._seen.inputs
        is_plain = not kwargs and all(isinstance(value, torch.Tensor) for value in (*args, self._seen.output))
        return flat if is_plain else Unflattened(flat, self._seen.output)


class Unflattened(nn.Module):
    def __init__(self, flat: Any, output: Any) -> None:
        super().__init__()
        self._flat = flat
        self._output = map_tensors(lambda _: torch.empty(0), output)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        output = self._flat(*tensors((args, kwargs)))
        return output if isinstance(output, torch.Tensor) else fill(self._output, output)
