"""A program holds for the model as it was. Once that has changed, calls go to the model."""

import weakref
from collections.abc import Callable
from typing import Any

from .way import Call


def watching(call: Call, model: Any, instead: Call, copies_weights: bool) -> Call:
    modules = list(model.modules())
    modes, have_changed = [module.training for module in modules], weight_watcher(model) if copies_weights else None

    def watched(*args: Any, **kwargs: Any) -> Any:
        if [module.training for module in modules] != modes:
            return instead("train() or eval() has changed the model's mode since it was built", args, kwargs)
        if have_changed and have_changed():
            return instead("the model's weights or buffers have changed since it was built", args, kwargs)
        return call(*args, **kwargs)

    return watched


def weight_watcher(model: Any) -> Callable[[], bool]:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    slots = [slot for module in model.modules() for slot in (module._parameters, module._buffers)]
    plain = {
        id(one): one for one in (*model.parameters(), *model.buffers()) if is_dense(one) and not one.is_inference()
    }

    def marks() -> list[Any]:
        found = (one for slot in slots for one in slot.values())
        return [(one._version, one.data_ptr()) if id(one) in plain else id(one) for one in found]

    def after_step(optimizer: Any, *_: Any) -> None:  # a fused one leaves no mark on the weights
        if any(id(one) in plain for group in optimizer.param_groups for one in group["params"]):
            before.clear()

    def have_changed() -> bool:
        return marks() != before

    before = marks()
    weakref.finalize(have_changed, register_optimizer_step_post_hook(after_step).remove)
    return have_changed


def is_dense(tensor: Any) -> bool:
    """Whether its values lie in memory of its own, one after the other."""
    is_strided = str(tensor.layout) == "torch.strided" and not tensor.is_quantized and not tensor.is_meta
    return is_strided and type(tensor).__name__ in ("Tensor", "Parameter")
