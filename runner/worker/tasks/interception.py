"""Finding out how other code calls the model, so that a mode can be prepared for that call."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from runner.ways.structures import map_tensors


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_gradients: bool
    device: str
    autocast: torch.dtype | None

    @contextlib.contextmanager
    def surroundings(self) -> Iterator[None]:
        """Enter the grad mode and autocast that the call was made under."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(self.has_gradients))
            if self.autocast:
                stack.enter_context(torch.autocast(self.device, self.autocast))
            yield


class _Intercepted(BaseException):
    """Stops the user's code at its call of the model. It is no `Exception`, which that code might catch."""


def first_call(run: Callable[[Callable[..., Any]], object], device: torch.device) -> Call | None:
    """Return the first call that `run` makes of the stand-in model it is given, and stop it there. None if no call."""

    def intercept(*args: Any, **kwargs: Any) -> None:
        autocast = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None
        raise _Intercepted(Call(args, kwargs, torch.is_grad_enabled(), device.type, autocast))

    try:
        run(intercept)
    except _Intercepted as intercepted:
        return map_tensors(lambda t: t.detach().clone().requires_grad_(t.requires_grad), intercepted.args[0])
    return None
