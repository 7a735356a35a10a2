"""Building a recipe at a module's first call. Other code calls the module, so there is no example before."""

import threading
from itertools import chain
from typing import Any

import torch

from .arguments import described, misfit
from .guard import key_of, missed
from .recipe import Recipe
from .structures import tensors
from .way import Call, Example, converting

MOST_BUILDS = 4  # a module may be called in several ways, or on images of several sizes


def built_when_called(recipe: Recipe, model: Any, has_cache: bool = False) -> Call:
    built: list[tuple[Any, Any, Call]] = []  # per build: `takes`, the grad and training modes, the call
    chosen: dict[Any, Call] = {}
    lock = threading.RLock()  # capturing is not safe beside another call

    def choose(args: Any, kwargs: Any, modes: tuple[bool, ...]) -> Call:
        alike = [(takes, fast) for takes, its_modes, fast in built if its_modes == modes or not takes]
        for takes, fast in alike:
            if not takes or not misfit(takes, described(takes, args, kwargs, takes_arrays=False)[0]):
                return fast
        if len(alike) == MOST_BUILDS:
            return alike[0][1]  # its guard falls back to the model
        try:
            program = recipe.build(model, Example(args, kwargs, modes[1], recipe.sizes, has_cache))
        except Exception as error:
            missed(f"it cannot be built for this call ({error})")
            return recipe.around(converting(model, recipe.convert))
        built.append((program.takes, modes, recipe.fast(program, model)))
        return built[-1][2]

    def call(*args: Any, **kwargs: Any) -> Any:
        if built and not built[0][0]:  # the first build has no guard, so it serves every call
            return built[0][2](*args, **kwargs)
        has_gradients = torch.is_grad_enabled()
        trains = has_gradients and any(one.requires_grad for one in chain(model.parameters(), tensors((args, kwargs))))
        key = key_of(args, []), key_of(kwargs, []), (has_gradients, trains, model.training)
        if key not in chosen:
            with lock:
                chosen[key] = choose(args, kwargs, key[2])
        return chosen[key](*args, **kwargs)

    return call
