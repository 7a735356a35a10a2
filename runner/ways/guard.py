"""Checking that each call is like the one that a program was built for. Any other goes to the model, or raises."""

import functools
import warnings
from collections.abc import Mapping
from typing import Any

from .aliases import unwrapped
from .arguments import described, free_axes, misfit, takes_of, tensor_paths
from .bounds import beyond_bounds
from .structures import is_array, is_tensor, tensors
from .watching import leaving_buffers, watching
from .way import Call, Convert, Example, Program, Runtime, converting

NEEDS_A_GRADIENT = "an input needs a gradient; if you want none, call it under torch.no_grad()"


class Guarded(Runtime):
    is_guarded = True
    copies_weights = True  # so the program would miss a change to the model's weights
    takes_arrays = False

    def capture(self, model: Any, example: Example, convert: Convert, is_strict: bool) -> Program:
        takes, example = takes_of(model, example, is_strict), example.copied()
        example.free_axes = free_axes(takes)
        with leaving_buffers(model):
            made, layout = self.make(model, example, convert)
        if is_strict and any(example.bounds):
            places = enumerate(zip(tensor_paths(takes), example.bounds, strict=True))
            takes["bounded"] = [[index, path, *bounds] for index, (path, bounds) in places if bounds]
        weights = "copied" if self.copies_weights and not example.trains else "shared"
        return Program(made, takes, layout, weights if is_strict else None)

    def make(self, model: Any, example: Example, convert: Convert) -> tuple[Any, Any]:
        return self.prepare(model, example.mapped(convert)), None

    def runner(self, program: Program, convert: Convert) -> Call:
        """Return `run(inputs, args, kwargs)`, where `inputs` are the call's tensors in the example's order."""
        call = converting(program.made, convert)
        return lambda inputs, args, kwargs: call(*args, **kwargs)

    def call(self, program: Program, model: Any, convert: Convert) -> Call:
        describe = functools.partial(described, takes_arrays=self.takes_arrays)
        run = self.runner(program, convert)
        if model is None:
            return guarding(run, program.takes, describe, refuse_call)
        instead = fallback(model, convert)
        return watching(guarding(run, program.takes, describe, instead), model, convert, instead, program.weights)


def guarding(run: Call, takes: dict[str, Any], describe: Call, instead: Call) -> Call:
    paths, bounded = tensor_paths(takes), takes.get("bounded")
    orders: dict[Any, list[int]] = {}  # for each kind of call that has passed, where its tensors are

    def guarded(*args: Any, **kwargs: Any) -> Any:
        seen: list[Any] = []
        key = key_of(args, seen), key_of(kwargs, seen) if kwargs else None
        if (order := orders.get(key)) is not None:
            inputs = [seen[index] for index in order]
        else:
            found, by_path = describe(takes, args, kwargs)
            if problem := misfit(takes, found):
                return instead(problem, args, kwargs)
            if list(map(id, seen)) == list(map(id, by_path.values())):
                orders[key] = [list(by_path).index(path) for path in paths]
            inputs = [by_path[path] for path in paths]
        if bounded and (problem := beyond_bounds(inputs, bounded)):
            return instead(problem, args, kwargs)
        return run(inputs, args, kwargs)

    return guarded


def minding_gradients(call: Call, instead: Call) -> Call:
    """Its output would be cut off from the inputs, and a loss with other terms would silently lose this one."""
    import torch

    def minded(*args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and any(one.requires_grad for one in tensors((args, kwargs))):
            return instead(NEEDS_A_GRADIENT, args, kwargs)
        return call(*args, **kwargs)

    return minded


def key_of(value: Any, seen: list[Any]) -> Any:
    """Make a hashable key for a call, faster than `described`. Tensors and unknown objects are added to `seen`."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind, *[key_of(item, seen) for item in value]
    if is_tensor(value):
        seen.append(value)
        return value.shape, value.dtype, value.device
    if kind is dict or isinstance(value, Mapping):
        return kind, tuple(value), *[key_of(item, seen) for item in value.values()]
    if kind in (bool, int, float, str, type(None)):
        return kind, value
    seen.append(value)
    return (kind, value.shape, value.dtype) if is_array(value) else None


def fallback(model: Any, convert: Convert) -> Call:
    problems: list[str] = []

    def instead(problem: str, args: Any, kwargs: Any) -> Any:
        if not problems:
            missed(problem)
            problems.append(problem)
        return converting(unwrapped(model), convert)(*args, **kwargs)

    return instead


def missed(problem: str) -> None:
    warnings.warn(f"This call goes to the model itself, which is slower: {problem}.", stacklevel=5)


def refuse_call(problem: str, *_: Any) -> None:
    raise ValueError(f"The saved model cannot take this call: {problem}. load(model) passes it on to your model.")
