"""Noticing that the model has changed since the program was built. Calls then go to the model itself."""

import contextlib
import ctypes
import inspect
import itertools
import logging
import operator
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from .aliases import unwrapped
from .structures import is_array, is_tensor
from .way import Call, Convert, converting

FEWEST_SAMPLED = 16  # words of each weight, in every call
MOST_SAMPLED = 256
SAMPLED_ONE_IN = 1024
DEEPEST = 4  # of settings within settings
CONTAINERS = (dict, list, set, tuple)
MOST_MEMBERS = 256  # what is larger is data, such as a vocabulary


def watching(call: Call, model: Any, convert: Convert, instead: Call, weights: str | None) -> Call:
    """Wrap `call` so that it falls back to `instead` once the model has changed.

    `weights` says if the program has "copied" the model's weights or "shared" them. With None, only the train/eval
    mode is watched.
    """
    modules = list(model.modules())
    modes, have_changed = [module.training for module in modules], weights and weight_watcher(model, weights)
    attributes = Attributes(modules if weights else [])

    def watched(*args: Any, **kwargs: Any) -> Any:
        if [module.training for module in modules] != modes:
            return instead("train() or eval() has changed the model's mode since it was built", args, kwargs)
        if have_changed and have_changed():
            return instead("the model's weights or buffers have changed since it was built", args, kwargs)
        if not attributes.have_changed():
            return call(*args, **kwargs)
        if attributes.is_certain:
            return instead("an attribute, hook or submodule of the model has changed since it was built", args, kwargs)
        return attributes.learning_from(lambda: converting(unwrapped(model), convert)(*args, **kwargs))

    return watched


class Attributes:
    """The attributes, submodules and hooks of some modules, and what those hold. What `forward` sets does not count."""

    def __init__(self, modules: list[Any]) -> None:
        self._live = [vars(module) for module in modules]
        for name in "_modules", "_forward_hooks", "_forward_pre_hooks":
            self._live += [vars(module)[name] for module in modules if isinstance(vars(module).get(name), dict)]
        self._live += {id(members): members for module in modules for members in settings_in(module)}.values()
        self._built = list(map(copy_of, self._live))
        self._marked = [one for one in self._held() if mark_of(one) is not None]
        self._marks = self._marks_now()
        self._results: set[tuple[int, str]] = set()
        self.is_certain = False  # that a change is not the work of `forward`

    def have_changed(self) -> bool:
        for index, name in self._results:
            self._built[index][name] = self._live[index].get(name)
        try:
            return self._live != self._built or self._marks != self._marks_now()
        except (RuntimeError, ValueError):  # two arrays have no single truth
            return True

    def learning_from(self, run: Callable[[], Any]) -> Any:
        """Call the model itself, to see which of them it sets."""
        before, marks, output = list(map(copy_of, self._live)), self._marks_now(), run()
        for index, (then, now) in enumerate(zip(before, self._live, strict=True)):
            if isinstance(now, dict):
                self._results |= {(index, name) for name in now if now[name] is not then.get(name)}
            elif list(map(id, now)) != list(map(id, then)):
                self._built[index] = now
        held = set(map(id, self._held()))
        kept = [id(one) in held and mark_of(one) == was for one, was in zip(self._marked, marks, strict=True)]
        self._marked, self._marks = (list(itertools.compress(one, kept)) for one in (self._marked, self._marks))
        self.is_certain = self.have_changed()
        return output

    def _held(self) -> list[Any]:
        return [one for members in self._live for one in values_of(members)]

    def _marks_now(self) -> list[Any]:
        return list(map(mark_of, self._marked))


def count_own_hooks(model: Any) -> int:
    """Count the forward hooks, except those that torch and transformers add by themselves."""
    hooks = (
        hook for one in model.modules() for hook in (*one._forward_hooks.values(), *one._forward_pre_hooks.values())
    )
    return sum(not str(getattr(hook, "__module__", "")).startswith(("torch.", "transformers.")) for hook in hooks)


def settings_in(module: Any) -> Iterator[Any]:
    """The members of each container or plain object that the module holds, such as its config, and theirs."""
    from torch import nn

    torchs_own = vars(nn.Module())
    is_torchs = type(module).__module__.startswith("torch.")
    for name, value in vars(module).items():
        if name not in torchs_own and not (is_torchs and name.startswith("_")):
            yield from members_of(value, DEEPEST)


def members_of(value: Any, depth: int) -> Iterator[Any]:
    members = value if isinstance(value, CONTAINERS) else getattr(value, "__dict__", None)
    is_code = inspect.isroutine(value) or isinstance(value, type | types.ModuleType) or is_module(value)
    if not isinstance(members, CONTAINERS) or is_code or is_tensor(value) or isinstance(value, logging.Logger):
        return
    is_small = len(members) <= MOST_MEMBERS
    if (is_small or depth == DEEPEST) and not isinstance(members, tuple):
        yield members
    if is_small and depth > 1:
        for member in values_of(members):
            yield from members_of(member, depth - 1)


def is_module(value: Any) -> bool:
    from torch import nn

    return isinstance(value, nn.Module)


def values_of(members: Any) -> Any:
    return members.values() if isinstance(members, dict) else members


def copy_of(members: Any) -> Any:
    if isinstance(members, dict):
        return dict(members)
    return set(members) if isinstance(members, set) else list(members)


def mark_of(value: Any) -> Any:
    """What changes when a tensor, a NumPy array or an object with slots is written to. A large array is sampled."""
    if is_tensor(value):
        return None if value.is_inference() else value._version
    if is_array(value):
        return value.flat[:: 1 + value.size // MOST_MEMBERS].tobytes()
    return [getattr(value, name, None) for name in getattr(type(value), "__slots__", ()) if name[0] != "_"] or None


def weight_watcher(model: Any, weights: str) -> Callable[[], bool]:
    """Return a test of whether the weights or buffers have changed. A shared tensor counts only if it is replaced."""
    from torch.optim.optimizer import register_optimizer_step_post_hook

    slots = [slot for module in model.modules() for slot in (module._parameters, module._buffers) if len(slot)]
    held = [one for slot in slots for one in slot.values()]
    dense = (one for one in held if weights == "copied" and one is not None and is_dense(one))
    copied = {id(one): one for one in dense}
    versioned = [one for one in copied.values() if not one.is_inference()]
    # A write through `.data`, or under inference_mode, leaves no mark but the values themselves.
    windows = [window_on(one) for one in copied.values() if one.is_cpu and one.nbytes >= 4 and is_packed(one)]

    def marks() -> list[Any]:
        return [[one._version for one in versioned], [one.data_ptr() for one in copied.values()]]

    def after_step(optimizer: Any, *_: Any) -> None:  # a fused optimizer does not bump `_version`
        stepped = (one for group in optimizer.param_groups for one in group["params"] if one.grad is not None)
        if any(id(one) in copied for one in stepped):
            before.clear()

    def have_changed() -> bool:
        now = [one for slot in slots for one in slot.values()]
        if len(now) != len(held) or not all(map(operator.is_, now, held)) or marks() != before:
            return True  # and the windows may show memory that has been freed
        return list(map(bytes, windows)) != values

    before, values = marks(), list(map(bytes, windows))
    if copied:
        weakref.finalize(have_changed, register_optimizer_step_post_hook(after_step).remove)
    return have_changed


def window_on(tensor: Any) -> memoryview:
    """A view of a few words from all over the tensor's memory, which is quicker to read than any operator."""
    words = memoryview((ctypes.c_char * (tensor.nbytes // 4 * 4)).from_address(tensor.data_ptr())).cast("B").cast("I")
    count = max(FEWEST_SAMPLED, min(MOST_SAMPLED, len(words) // SAMPLED_ONE_IN))
    return words[:: 1 + len(words) // count]


def is_packed(tensor: Any) -> bool:
    """Whether its elements take no more bytes than its storage has from their start, unlike an expanded tensor's."""
    return tensor.nbytes <= tensor.untyped_storage().nbytes() - tensor.storage_offset() * tensor.element_size()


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
