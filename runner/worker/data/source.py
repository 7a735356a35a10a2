"""A model with what it takes to run it: inputs, targets and a loss."""

import random
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from runner.ways.structures import floats, tensors


@dataclass(frozen=True)
class Batch:
    """The model is called as `model(*args, **kwargs)`."""

    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    targets: Any = None

    @classmethod
    def of(cls, inputs: Any, targets: Any = None) -> "Batch":
        if isinstance(inputs, Mapping):
            return cls(kwargs=dict(inputs), targets=targets)
        return cls(args=tuple(inputs) if isinstance(inputs, tuple) else (inputs,), targets=targets)

    @classmethod
    def from_loader(cls, item: Any) -> "Batch":
        """Make a batch from a loader's item. If the item has several parts, the last is the targets."""
        if not isinstance(item, list | tuple) or len(item) == 1:
            return cls.of(item[0] if isinstance(item, list | tuple) else item)
        return cls.of(item[0] if len(item) == 2 else tuple(item[:-1]), item[-1])

    @property
    def inputs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self.args, self.kwargs

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors(self.inputs)


def default_loss(output: Any, targets: Any = None) -> torch.Tensor:
    """The loss that `forward` computed, if it did; else the mean square of the floating-point outputs."""
    if isinstance(output, torch.Tensor) and output.is_floating_point():
        return output.float().square().mean() if output.dim() else output
    computed = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(computed, torch.Tensor):
        return computed.mean()
    outputs = floats(output)
    if not outputs:
        raise ValueError("the output holds no floating-point tensor to train on; name a loss with model.loss")
    return torch.stack([default_loss(tensor) for tensor in outputs]).sum()


@dataclass(frozen=True)
class Source:
    module: torch.nn.Module
    batch: Callable[[int], Batch]  # random, of the given size
    loss: Callable[[Any, Any], torch.Tensor] = default_loss
    metric: Callable[[Any, Any], Any] | None = None  # higher is better
    data: Callable[[int], Iterable[Any]] | None = None  # given the batch size; it takes the place of `batch`
    given: dict[str, Callable[..., Any]] = field(default_factory=dict)  # the task's functions, from `runner.sweep`
    choices: list[str] = field(default_factory=list)  # what was chosen for the user, and how to choose otherwise
    pooling: str | None = None  # how its library makes an embedding of its output


def random_inputs(shape: list[int]) -> Callable[[int], Batch]:
    return lambda size: Batch.of(torch.randn(size, *shape))


def seed_everything(seed: int) -> None:
    random.seed(seed)
    # torch.manual_seed records a stack trace for each device that has not started, which takes a millisecond.
    if torch.cuda.is_initialized() or torch.backends.mps.is_available():
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)
