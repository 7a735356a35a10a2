"""A training step's optimizers and gradient scaler, with their state put back between steps."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from runner.records.errors import CellError, UserError
from runner.ways.aliases import unwrapped
from runner.ways.structures import tensors
from runner.worker.state.snapshot import Snapshot
from runner.worker.tasks.task import Task
from runner.worker.user_code.references import arguments_named

# For each of these, a state of zeros is its initial state, so no copy is needed.
BUILT_IN: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": torch.optim.SGD,
    "momentum": functools.partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "rmsprop": torch.optim.RMSprop,
}
MOST_OVERFLOWS = 32  # each halves the scale


class Optimizers:
    def __init__(self, task: Task, is_wanted: bool = True) -> None:
        self.parameters = list(dict.fromkeys(task.state.parameters().values()))
        function = task.function("optimizer")
        self.is_users = is_wanted and function is not None
        self.made = _make(task, function, self.parameters) if is_wanted else None
        self.all = [one for one in _stepping(self.made) if hasattr(one, "zero_grad")]
        if is_wanted and not self.all:
            raise UserError(f"task.optimizer returned {type(self.made).__name__}; it must return an optimizer")
        # A scaler cannot unscale the gradients of weights that are themselves float16.
        scales = task.setup.precision == "float16" and all(one.dtype == torch.float32 for one in self.parameters)
        self.scaler = torch.amp.GradScaler(task.device.type, enabled=scales and is_wanted)
        self._as_made = self._settled = self._snapshot()

    @property
    def bytes(self) -> int:
        return sum(snapshot.bytes for snapshot in {self._as_made, self._settled})

    def settle(self, step: Callable[[], object]) -> None:
        """Step until the scaler has stopped skipping updates, which would be timed as fast steps.

        The state is then kept as it is. If it were emptied instead, each step after a restore would pay for making it.
        """
        for _ in range(MOST_OVERFLOWS if self.scaler.is_enabled() else 0):
            scale = self.scaler.get_scale()
            step()
            if self.scaler.get_scale() >= scale:
                self.scaler.update(self.scaler.get_scale() / 4)  # with room for larger gradients than these
                break
        self._settled = self._snapshot()

    def restore(self, as_made: bool = False) -> None:
        (self._as_made if as_made else self._settled).restore()
        if not self.is_users:
            for tensor in tensors([list(one.state.values()) for one in self.all]):
                tensor.zero_()

    def _snapshot(self) -> Snapshot:
        own = _stepping(self.made) if self.is_users else []
        wrapped = [inner for one in own for inner in _stepping(list(vars(one).values()))]
        return Snapshot(tuple(vars(one) for one in own + wrapped), lambda _, tensor: not tensor.requires_grad)


def refuse_copied_weights(task: Task) -> None:
    if not set(task.state.parameters().values()) <= set(task.written.parameters()):
        raise CellError("unsupported", "this mode runs on copies of the weights, which your code would not train")


def _make(task: Task, function: Callable[..., Any] | None, parameters: list[torch.Tensor]) -> Any:
    options = task.setup.task.options
    fused = {"fused": True} if options.get("fused") else {}
    name = options["optimizer"]
    if function is None and not parameters:
        raise UserError("the model has no parameters for an optimizer to train")
    offered = {"model": unwrapped(task.written), "params": parameters, "lr": options["lr"], "device": task.device}
    arguments = arguments_named(function or BUILT_IN[name], offered | fused, "task.optimizer")
    if fused and "fused" not in arguments:
        raise CellError("skipped", "task.fused means nothing here: this optimizer takes no argument `fused`")
    return (function or BUILT_IN[name])(**arguments)


def _stepping(value: Any) -> list[Any]:
    """The optimizers and schedulers in what the user's function returned, which may be Lightning's lists or dict."""
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [one for item in items for one in _stepping(item)]
    return [value] if callable(getattr(value, "step", None)) and hasattr(value, "state_dict") else []
