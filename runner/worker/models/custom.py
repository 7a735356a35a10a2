"""The user's own model."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from runner.records.errors import UserError
from runner.records.parts import FUNCTION_OPTIONS
from runner.worker.models import checkpoints
from runner.worker.workload.source import Batch, Source, default_loss
from runner.worker.workload.tensors import leaves
from runner.worker.workload.user_code import find


def validate(**options: Any) -> None:
    for reference in filter(None, map(options.get, FUNCTION_OPTIONS)):
        find(reference)


def load(
    factory: str,
    kwargs: dict[str, Any],
    inputs: str | None,
    input_shape: list[int] | None,
    targets: str | None,
    loss: str | None,
    checkpoint: str | None,
) -> Source:
    found = find(factory)
    model = found if isinstance(found, torch.nn.Module) else _build(found, kwargs)
    if not isinstance(model, torch.nn.Module):
        raise UserError(f"model.factory returned {type(model).__name__}; it must return a torch.nn.Module")
    if checkpoint:
        checkpoints.load_into(model, checkpoint)
    return Source(model, batches(model, inputs, input_shape, targets), as_loss(loss and find(loss)))


def batches(
    model: torch.nn.Module, inputs: str | None, input_shape: list[int] | None, targets: str | None
) -> Callable[[int], Batch]:
    dtype = _input_dtype(model)

    def batch(size: int) -> Batch:
        drawn = find(inputs)(size) if inputs else torch.randn(size, *input_shape or ()).to(dtype)
        return Batch.of(drawn, find(targets)(size) if targets else None)

    return batch


def _input_dtype(model: torch.nn.Module) -> torch.dtype:
    """The type of the model's first matrix, since a model of half precision often keeps its norms in float32."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    matrices = [weight for weight in weights if torch.nn.parameter.is_lazy(weight) or weight.dim() > 1]
    return next((weight.dtype for weight in matrices or weights), torch.get_default_dtype())


def as_loss(loss: Any) -> Callable[[Any, Any], torch.Tensor]:
    """A function or a class, such as `torch.nn:CrossEntropyLoss`. It gets targets only if there are some."""
    if loss is None:
        return default_loss
    function: Any = loss() if inspect.isclass(loss) else loss
    takes_two = inspect.isfunction(function) and function.__code__.co_argcount - len(function.__defaults__ or ()) > 1
    if isinstance(function, torch.nn.Module):
        return _ModuleLoss(function)
    return lambda output, targets: function(output) if targets is None and not takes_two else function(output, targets)


class _ModuleLoss(torch.nn.Module):
    """Still a module, so that its tensors go to the device."""

    def __init__(self, loss: torch.nn.Module) -> None:
        super().__init__()
        self.loss = loss

    def __call__(self, output: Any, targets: Any) -> torch.Tensor:
        return self.loss(output) if targets is None else self.loss(output, targets)


def _build(factory: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    if not any(path.endswith("_']") for path, _ in leaves(kwargs)):
        return factory(**kwargs)
    # Nested `_target_`s are Hydra's to build. Only then does the worker's interpreter need Hydra.
    from hydra.utils import instantiate

    return instantiate({"_convert_": "all", **kwargs, "_target_": factory})
