"""Noticing that the model has changed since the program was built. Calls then go to the model itself."""

import contextlib
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .structures import is_tensor
from .way import Call


def watching(call: Call, model: Any, instead: Call, weights: str | None) -> Call:
    """Wrap `call` so that it falls back to `instead` once the model's train/eval mode or weights have changed.

    `weights` says if the program has "copied" the model's weights or "shared" them. With None they are not watched.
    """
    modules = list(model.modules())
    modes, have_changed = [module.training for module in modules], weights and weight_watcher(model, weights)

    def watched(*args: Any, **kwargs: Any) -> Any:
        if [module.training for module in modules] != modes:
            return instead("train() or eval() has changed the model's mode since it was built", args, kwargs)
        if have_changed and have_changed():
            return instead("the model's weights or buffers have changed since it was built", args, kwargs)
        return call(*args, **kwargs)

    return watched


def weight_watcher(model: Any, weights: str) -> Callable[[], bool]:
    """Return a test of whether the weights or buffers have changed. A shared tensor counts only if it is replaced."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    slots = [slot for module in model.modules() for slot in (module._parameters, module._buffers) if len(slot)]
    held = [one for slot in slots for one in slot.values()]
    dense = (one for one in held if weights == "copied" and one is not None and is_dense(one))
    copied = {id(one): one for one in dense if not one.is_inference()}

    def marks() -> list[Any]:
        return [(one._version, one.data_ptr()) for one in copied.values()]

    def after_step(optimizer: Any, *_: Any) -> None:  # a fused optimizer does not bump `_version`
        stepped = (one for group in optimizer.param_groups for one in group["params"] if one.grad is not None)
        if any(id(one) in copied for one in stepped):
            before.clear()

    def have_changed() -> bool:
        now = [one for slot in slots for one in slot.values()]
        return len(now) != len(held) or not all(map(operator.is_, now, held)) or marks() != before

    before = marks()
    if copied:
        weakref.finalize(have_changed, register_optimizer_step_post_hook(after_step).remove)
    return have_changed


@contextlib.contextmanager
def leaving_buffers(model: Any) -> Iterator[None]:
    """Restore buffers, such as BatchNorm's statistics, after a call that is not a real step. Caches stay filled."""
    stored = set(map(id, stored_tensors(model)))
    found = ((module, *item) for module in model.modules() for item in module.named_buffers(recurse=False))
    buffers = [(module, name, buffer, buffer.clone()) for module, name, buffer in found if is_dense(buffer)]
    try:
        yield
    finally:
        for module, name, buffer, before in buffers:
            if buffer.shape == before.shape and not buffer.equal(before):
                buffer.data.copy_(before)
            if (now := getattr(module, name)) is not buffer and id(buffer) in stored and now.shape == before.shape:
                setattr(module, name, buffer)


def stored_tensors(model: Any) -> list[Any]:
    """List the dense tensors of the model's state dict. A buffer that is left out of it is usually a cache."""
    return [one for one in model.state_dict(keep_vars=True).values() if is_tensor(one) and is_dense(one)]


def is_dense(tensor: Any) -> bool:
    """Whether this is a plain strided tensor with memory of its own: not sparse, quantized, meta or a subclass."""
    is_strided = str(tensor.layout) == "torch.strided" and not tensor.is_quantized and not tensor.is_meta
    return is_strided and type(tensor).__name__ in ("Tensor", "Parameter")
