"""Wrapping a model with keywords and nested values for tracing and export, which take and return only tensors."""

import dataclasses
import functools
import sys
from collections.abc import Iterator
from typing import Any

from ..arguments import nodes
from ..guard import NEEDS_A_GRADIENT, Guarded, refuse_call
from ..layouts import builder, layout_of
from ..structures import fill, is_object, is_tensor, tensors
from ..watching import is_dense
from ..way import Call, Convert, Example, Program, Refusal


class Graph(Guarded):
    """A runtime whose `prepare` gets a module from tensors to tensors, with the settings' conversions inside."""

    is_flat = True

    def make(self, model: Any, example: Example, convert: Convert) -> tuple[Any, Any]:
        import torch

        refuse_cache(example)
        outputs = []

        class Flat(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self._original, self.training = model, model.training

            def forward(self, *inputs: Any) -> Any:
                args, kwargs = fill(example.inputs, map(convert, inputs) if convert else inputs)
                output = self._original(*args, **kwargs)
                outputs.append(output)
                return output if is_tensor(output) else tuple(tensors(output))

        made = self.prepare(Flat(), example)
        for path, value in nodes(outputs[-1], "output", set()):
            if is_object(value) and not dataclasses.is_dataclass(value):  # its constructor's work would be lost
                raise Refusal(f"{path} is a {type(value).__name__}, which a captured graph cannot return")
        return made, layout_of(outputs[-1], "output")

    def runner(self, program: Program, convert: Convert) -> Call:
        return rebuilding(program.made, program.layout, iter if self.takes_arrays else without_constants())


def rebuilding(made: Call, layout: Any, unshared: Call = iter) -> Call:
    """Return `run(inputs, args, kwargs)`, which puts the graph's flat outputs into the model's own structure."""
    build = functools.cache(functools.partial(builder, layout))

    def run(inputs: list[Any], args: Any, kwargs: Any) -> Any:
        outputs = made(*inputs)
        # With arrays, the output's classes are not imported, since they would import torch.
        return build(is_tensor(outputs[0]))(unshared(outputs)) if type(outputs) in (tuple, list) else outputs

    return run


def without_constants() -> Call:
    """Return a function that clones the outputs that a graph reuses in every call, since a caller may write to them.

    The first call clones all outputs, and the second shows which are reused.
    """
    first: Any = None
    shared: Any = None

    def unshared(outputs: Any) -> Iterator[Any]:
        nonlocal first, shared
        if first is None:
            first = outputs
        elif shared is None:
            first, shared = (
                (),
                [is_dense(a) and a.data_ptr() == b.data_ptr() for a, b in zip(first, outputs, strict=False)],
            )
        if shared is not None and not any(shared):
            return iter(outputs)
        return (one.clone() if not shared or shared[index] else one for index, one in enumerate(outputs))

    return unshared


def on_arrays(infer: Call) -> Call:
    """Let `infer`, which maps NumPy arrays to a list of arrays, take and return tensors too, without a copy."""

    def run(*inputs: Any) -> Any:
        if not any(map(is_tensor, inputs)):
            return infer(inputs)
        if sys.modules["torch"].is_grad_enabled() and any(is_tensor(one) and one.requires_grad for one in inputs):
            refuse_call(NEEDS_A_GRADIENT)
        arrays = infer([one.numpy(force=True) if is_tensor(one) else one for one in inputs])
        return list(map(sys.modules["torch"].from_numpy, arrays))

    return run


def refuse_cache(example: Example) -> None:
    if example.has_cache:
        raise Refusal("a captured graph cannot carry the cache from token to token; mode=compile can")


def refuse_autograd(model: Any, example: Example, who: str) -> None:
    import torch

    needs_gradients = any(tensor.requires_grad for tensor in (*model.parameters(), *example.tensors))
    if example.trains or (torch.is_grad_enabled() and needs_gradients):
        raise Refusal(f"{who} has no autograd: it cannot train or build a graph")
