"""A recipe for a module that other code calls, so that there is no example until then."""

from typing import Any

import torch

from .arguments import described, misfit
from .guard import key_of
from .recipe import Recipe
from .way import Call, Example

MOST_BUILDS = 4  # a module may be called in several ways, or on images of several sizes


def built_when_called(recipe: Recipe, model: Any, has_cache: bool = False) -> Call:
    built: list[tuple[Any, bool, Call]] = []  # what it takes, whether gradients were on, and the call
    chosen: dict[Any, Call] = {}

    def choose(args: Any, kwargs: Any, has_gradients: bool) -> Call:
        alike = [(takes, fast) for takes, had_gradients, fast in built if had_gradients == has_gradients]
        for takes, fast in alike:
            if not misfit(takes, described(takes, args, kwargs, takes_arrays=False)[0]):
                return fast
        if len(alike) == MOST_BUILDS:
            return alike[0][1]  # whose guard passes the call on
        example = Example(args, kwargs, False, recipe.rows, has_cache)
        example.trains = has_gradients and any(one.requires_grad for one in (*model.parameters(), *example.tensors))
        program = recipe.build(model, example)
        built.append((program.takes, has_gradients, recipe.fast(program, model)))
        return built[-1][2]

    def call(*args: Any, **kwargs: Any) -> Any:
        if built and not built[0][0]:  # it takes any call
            return built[0][2](*args, **kwargs)
        key = key_of(args, []), key_of(kwargs, []), torch.is_grad_enabled()
        if key not in chosen:
            chosen[key] = choose(args, kwargs, key[2])
        return chosen[key](*args, **kwargs)

    return call
