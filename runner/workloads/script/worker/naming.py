"""Naming all of a script's modules, also those that it does not train and those whose owner it never calls."""

import gc
from collections import Counter

import torch
from torch import nn


def models_by_name(trained: list[nn.Module], device: torch.device) -> dict[str, nn.Module]:
    """The outermost modules, by the name that their submodules' names start with. The main model's is empty.

    A single trained model is the main one, so that its names are those that `apply_to` and `keep_float` take.
    """
    if not trained:
        return {}
    outermost = _outermost_with_weights(device)
    owners = [module for module in outermost if sum(_holds(module, model) for model in trained) > 1]
    found: dict[str, nn.Module] = {}
    if len(trained) == 1:
        found[""] = trained[0]
    elif owners:
        found[""] = owners[0]
    counts: Counter[str] = Counter()
    for module in [*trained, *outermost]:
        if not any(_holds(named, module) for named in found.values()):
            name = type(module).__name__
            counts[name] += 1
            found[name if counts[name] == 1 else f"{name}#{counts[name]}"] = module
    return found


def _outermost_with_weights(device: torch.device) -> list[nn.Module]:
    gc.collect()
    # By `type`, since `isinstance` would make lazy objects load.
    modules = [one for one in gc.get_objects() if issubclass(type(one), nn.Module) and "_modules" in vars(one)]
    inner = {id(child) for module in modules for child in module.children()}
    return [
        module
        for module in modules
        if id(module) not in inner
        and not isinstance(module, torch.fx.GraphModule)  # a compiler's
        and any(weight.device.type == device.type for weight in module.parameters())
    ]


def _holds(outer: nn.Module, inner: nn.Module) -> bool:
    return any(module is inner for module in outer.modules())
