"""What the user may supply for a model from any source: its inputs or data, targets, loss and metric."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch

from runner.records.parts import Model
from runner.worker.data.source import Batch, Source, default_loss
from runner.worker.user_code.references import find


def supplied(source: Source, model: Model) -> Source:
    found = {key: find(reference) for key, reference in model.functions.items()}
    input_kwargs, data = model.options.get("input_kwargs") or {}, as_data(found.get("data", source.data))

    def batch(size: int) -> Batch:
        drawn = Batch.of(found["inputs"](size, **input_kwargs)) if "inputs" in found else source.batch(size)
        if "targets" not in found:
            return drawn
        named = inspect.signature(found["targets"]).parameters
        targets = found["targets"](size, **{key: value for key, value in input_kwargs.items() if key in named})
        return dataclasses.replace(drawn, targets=targets)

    return dataclasses.replace(
        source,
        batch=batch,
        data=data and functools.partial(data, **model.options.get("data_kwargs") or {}),
        loss=as_loss(found["loss"]) if "loss" in found else source.loss,
        metric=found.get("metric", source.metric),
    )


def as_data(data: Any = None) -> Callable[..., Iterable[Any]] | None:
    """Return `data` as a function of the batch size. It may be such a function already, or a loader."""
    return data if data is None or callable(data) else lambda size: data


def as_loss(loss: Any) -> Callable[[Any, Any], torch.Tensor]:
    """Turn a function or class, such as `torch.nn:CrossEntropyLoss`, into `loss(output, targets)`.

    Targets that are None are not passed on, unless the function requires two arguments.
    """
    if loss is None:
        return default_loss
    function: Any = loss() if inspect.isclass(loss) else loss
    takes_two = inspect.isfunction(function) and function.__code__.co_argcount - len(function.__defaults__ or ()) > 1
    if isinstance(function, torch.nn.Module):
        return _ModuleLoss(function)
    return lambda output, targets: function(output) if targets is None and not takes_two else function(output, targets)


class _ModuleLoss(torch.nn.Module):
    """Leaves out targets that are None. It is a module, so that the loss's tensors go to the device."""

    def __init__(self, loss: torch.nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def __call__(self, output: Any, targets: Any) -> torch.Tensor:
        return self.loss(output) if targets is None else self.loss(output, targets)
