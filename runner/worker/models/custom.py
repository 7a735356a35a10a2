"""The user's own model."""

from collections.abc import Callable
from typing import Any

import torch

from runner.records.errors import UserError
from runner.ways.structures import leaves
from runner.worker.data.source import Batch, Source
from runner.worker.models import checkpoints
from runner.worker.user_code.references import find


def load(
    factory: str,
    kwargs: dict[str, Any],
    input_shape: list[int] | None,
    checkpoint: str | None,
    checkpoint_key: str | None = None,
) -> Source:
    found = find(factory)
    model = found if isinstance(found, torch.nn.Module) else _build(found, kwargs)
    if not isinstance(model, torch.nn.Module):
        raise UserError(f"model.factory returned {type(model).__name__}; it must return a torch.nn.Module")
    choices = checkpoints.load_into(model, checkpoint, checkpoint_key) if checkpoint else []
    return Source(model, batches(model, input_shape), choices=choices)


def batches(model: torch.nn.Module, input_shape: list[int] | None) -> Callable[[int], Batch]:
    dtype = _input_dtype(model)
    return lambda size: Batch.of(torch.randn(size, *input_shape or ()).to(dtype))


def _input_dtype(model: torch.nn.Module) -> torch.dtype:
    """The type of the model's first matrix, since a model of half precision often keeps its norms in float32."""
    weights = [weight for weight in model.parameters() if weight.is_floating_point()]
    matrices = [weight for weight in weights if torch.nn.parameter.is_lazy(weight) or weight.dim() > 1]
    return next((weight.dtype for weight in matrices or weights), torch.get_default_dtype())


def _build(factory: Callable[..., Any], kwargs: dict[str, Any]) -> Any:
    if not any(path.endswith("_']") for path, _ in leaves(kwargs)):
        return factory(**kwargs)
    # Nested `_target_`s are Hydra's to build. Only then does the worker's interpreter need Hydra.
    from hydra.utils import instantiate

    return instantiate({"_convert_": "all", **kwargs, "_target_": factory})
