"""Tracing and exporting take tensors and return tensors. Wrapped, a model keeps its keywords and nesting."""

import dataclasses
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from runner.records.errors import CellError
from runner.worker.data.source import Batch
from runner.worker.tensors import children, fill, is_array, is_object, is_opaque, map_tensors, rebuild, tensors


class Flattened(nn.Module):
    def __init__(self, model: nn.Module, example: Batch) -> None:
        super().__init__()
        refuse_cache(example)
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

    @property
    def output_layout(self) -> Any:
        """The output without its values, once something has called this wrapper."""
        return map_tensors(lambda _: torch.empty(0), self._seen.output)

    def with_original_signature(self, flat: Any, layout: Any = None) -> Any:
        """`flat` is what was made of this module. A model of plain tensors pays for no wrapper."""
        layout = self.output_layout if layout is None else layout
        _refuse_objects(layout, "output")
        args, kwargs = self._seen.inputs
        outputs = layout if type(layout) is tuple else (layout,)
        is_plain = not kwargs and all(isinstance(value, torch.Tensor) for value in (*args, *outputs))
        return flat if is_plain else Unflattened(flat, layout)


class Unflattened(nn.Module):
    def __init__(self, flat: Any, layout: Any) -> None:
        super().__init__()
        self.flat = flat
        self._build = _builder(layout)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.with_layout(self.flat(*tensors((args, kwargs))))

    def with_layout(self, output: Any) -> Any:
        return output if isinstance(output, torch.Tensor) else self._build(iter(output))


def refuse_cache(example: Batch) -> None:
    if example.has_cache:
        raise CellError("unsupported", "a captured graph cannot carry the cache from token to token; mode=compile can")


def builds_graph(model: nn.Module, example: Batch) -> bool:
    needs_gradients = any(tensor.requires_grad for tensor in (*model.parameters(), *example.tensors))
    return example.trains or (torch.is_grad_enabled() and needs_gradients)


def refuse_autograd(model: nn.Module, example: Batch, who: str) -> None:
    if builds_graph(model, example):
        raise CellError("unsupported", f"{who} has no autograd: it cannot train or build a graph")


def _builder(layout: Any) -> Callable[[Iterator[torch.Tensor]], Any]:
    """A loss needs the output's containers. All searching is done here, so a step only makes them, as eager does."""
    if isinstance(layout, torch.Tensor):
        return next
    if not tensors(layout):
        return lambda _: layout
    parts = {key: _builder(child) for key, child in (children(layout) or {}).items()}
    if type(layout) is dict:
        return lambda flat: {key: build(flat) for key, build in parts.items()}
    if type(layout) in (tuple, list):
        return lambda flat: type(layout)([build(flat) for build in parts.values()])
    return lambda flat: rebuild(layout, {key: build(flat) for key, build in parts.items()})


def _refuse_objects(value: Any, path: str) -> None:
    """Containers and dataclasses only hold tensors. Any other object does work of its own, which would go untimed."""
    inside = children(value)
    is_foreign_leaf = inside is None and (is_opaque(value) or is_array(value))
    if is_foreign_leaf or (is_object(value) and not dataclasses.is_dataclass(value)):
        raise CellError("unsupported", f"{path} is a {type(value).__name__}, which a captured graph cannot return")
    for key, child in (inside or {}).items():
        _refuse_objects(child, f"{path}.{key}" if is_object(value) else f"{path}[{key!r}]")
