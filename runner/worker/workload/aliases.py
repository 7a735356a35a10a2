"""Other faces of a model: a plain function as a module, and a module with one of its methods replaced."""

from collections.abc import Callable
from typing import Any

from torch import nn

from runner.records.errors import UserError, suggest


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def as_module(model: Callable[..., Any]) -> nn.Module:
    return model if isinstance(model, nn.Module) else Function(model)


def unwrapped(model: nn.Module) -> Callable[..., Any]:
    """What the user wrote. Our wrapper would add microseconds to a step, and cannot be scripted."""
    return model.function if isinstance(model, Function) else model


def alias(model: nn.Module, **methods: Any) -> nn.Module:
    """The model under a subclass with these methods. The two share all their state."""
    kind: Any = type(model)
    other = object.__new__(type(kind)(kind.__name__, (kind,), {"__module__": kind.__module__, **methods}))
    object.__setattr__(other, "__dict__", vars(model))
    return other


def with_forward(model: nn.Module, name: str) -> nn.Module:
    """The model with another method as its `forward`. That method may still call the real one."""
    method = getattr(model, name, None)
    if not callable(method):
        own = [key for key in dir(model) if not hasattr(nn.Module, key) and callable(getattr(model, key, None))]
        raise UserError(f"{type(model).__name__} has no method `{name}`. {suggest(name, own)}".strip())

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        return method(*args, **kwargs)

    def scriptable(self: nn.Module) -> nn.Module:
        return method if isinstance(method, nn.Module) else alias(model, forward=getattr(type(model), name))

    return alias(model, forward=forward, __prepare_scriptable__=scriptable)


def calling(model: nn.Module, name: str | None, call: Callable[..., Any]) -> Callable[..., Any]:
    """The model for the user's own code, with `call` in the place of that method, or of `forward`."""
    if isinstance(model, Function):
        return call
    return alias(model, **dict.fromkeys([name] if name else ["__call__", "forward"], staticmethod(call)))
