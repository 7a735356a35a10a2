"""Wrappers of a model: a plain function as a module, and a module with some of its methods replaced."""

import copy
import functools
import warnings
from collections.abc import Iterable
from typing import Any

from .way import Call


def as_module(model: Call) -> Any:
    import torch

    if isinstance(model, type) or not callable(model):
        raise TypeError(f"Pass your model itself, and not {model!r:.60}.")

    class Function(torch.nn.Module):
        plain_function = called = staticmethod(model)

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return model(*args, **kwargs)

    return model if isinstance(model, torch.nn.Module) else Function()


def unwrapped(model: Any) -> Any:
    """Return the plain function behind `as_module`, if any. The wrapper adds microseconds and cannot be scripted."""
    return getattr(type(model), "plain_function", model)


class Unregistered:
    def __init_subclass__(cls) -> None:
        """Skip the hook of the model's base class, which may keep a registry of its subclasses."""


def alias(model: Any, **methods: Any) -> Any:
    """The model under a subclass with these methods. The two share all their state."""
    kind: Any = type(model)
    other = object.__new__(type(kind)(kind.__name__, (Unregistered, kind), {"__module__": kind.__module__, **methods}))
    object.__setattr__(other, "__dict__", vars(model))
    return other


def with_forward(model: Any, name: str | None) -> Any:
    """Return an alias of the model whose `forward` is the method `name`. That method may still call the real one."""
    if name is None:
        return model
    method = getattr(model, name)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    def scriptable(self: Any) -> Any:
        return method if hasattr(method, "forward") else alias(model, forward=getattr(type(model), name))

    return alias(model, forward=forward, called=staticmethod(method), __prepare_scriptable__=scriptable)


def as_function(call: Call, method: str | None, model: Any = None) -> Call:
    """Wrap `call` in a function that also has `eval()` and the model's method, such as `forward()`."""

    def evaluating() -> Call:
        if model is not None:
            model.eval()
        return function

    function = functools.partial(call)
    vars(function).update({"eval": evaluating, method or "forward": function})
    return function


def calling(model: Any, names: Iterable[str], call: Call) -> Any:
    """Return an alias of the model whose methods `names` run `call`. For a plain function, return `call` itself."""
    if unwrapped(model) is not model or call is model:
        return call

    def like(method: Call) -> Call:  # libraries read a method's signature
        return functools.wraps(method, updated=())(lambda *args, **kwargs: call(*args, **kwargs))

    methods = {name: staticmethod(call if name == "__call__" else like(getattr(model, name))) for name in names}
    return alias(model, **methods, plain_model=staticmethod(model), __reduce_ex__=as_plain_model)


def as_plain_model(fast: Any, protocol: int) -> Any:
    """Raising here could cost a training run its checkpoint."""
    warnings.warn(
        "A copy or pickle has weights of its own, which the fast program does not use. So it is the plain model, and "
        "slower. Call load or prepare on it again.",
        stacklevel=2,
    )
    return copy.copy, (fast.plain_model,)
