"""What a script's first steps leave to compare: losses, and a sample of the inputs and of each weight's update."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch

from runner.ways.structures import floats, tensors

COMPARED_STEPS = 3  # training blows rounding up, so that later steps can differ by any amount
MOST_LOSSES = 200
SAMPLE = 64


@dataclass(frozen=True)
class Evidence:
    losses: list[float] = field(default_factory=list)  # by step, summed over its calls of backward
    outputs: list[float] = field(default_factory=list)  # where a step is a call of the model
    elements: int = 0  # of the first input, over all calls in the first step
    inputs: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # before any update
    updates: list[list[float]] = field(default_factory=list)  # by matrix or kernel, over the compared steps
    vectors_moved: float = 0  # the share of the other weights that were updated
    is_random: bool = False  # the model draws random numbers


class Recorder:
    """Collects a script's `Evidence`. Tensors stay on their device, since reading them would make the host wait."""

    def __init__(self) -> None:
        self._losses: list[list[torch.Tensor]] = [[]]
        self._inputs: list[torch.Tensor] = []
        self._outputs: list[torch.Tensor] = []
        self._elements = 0
        self._before: dict[torch.Tensor, torch.Tensor] = {}
        self._updates: list[torch.Tensor] = []
        self._is_random = False
        self.unscaled: tuple[Any, Any] = None, None  # a gradient scaler's last output, and its input
        self.is_early = True

    @property
    def weights(self) -> list[torch.Tensor]:
        return list(self._before)

    def watch_call(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given, state = tensors((args, kwargs)), _random_state()
        if given and len(self._losses) == 1:
            self._elements += given[0].numel()
        self._inputs += map(_sample, given[:1])
        output = call(*args, **kwargs)
        self._is_random |= not all(map(torch.equal, state, _random_state()))
        return output

    def note_output(self, output: Any) -> None:
        if self.is_early:
            self._outputs += map(_sample, floats(output) or tensors(output))

    def note_loss(self, loss: Any) -> None:
        loss, self.unscaled = self.unscaled[1] if loss is self.unscaled[0] else loss, (None, None)
        if len(self._losses) <= MOST_LOSSES and isinstance(loss, torch.Tensor) and loss.numel() == 1:
            self._losses[-1].append(loss.detach().clone())

    def note_weights(self, weights: Iterable[torch.Tensor]) -> None:
        for weight in weights if self.is_early else ():
            if weight not in self._before:
                self._before[weight] = _sample(weight)

    def end_step(self) -> None:
        if self.is_early and not any(update.any() for update in self._updates):  # a schedule may start at 0
            self._updates = [_sample(weight) - before for weight, before in self._before.items()]
        if len(self._losses) <= MOST_LOSSES:
            self._losses.append([])
        self.is_early = len(self._losses) <= COMPARED_STEPS

    def evidence(self) -> Evidence:
        losses = [sum(loss.item() for loss in step) for step in self._losses[:-1] if step]
        weights = [before[:4] for before in self._before.values()]
        # A bias may have a gradient of zero in theory, of which Adam makes noise, so its values do not count.
        pairs = list(zip(self._before, self._updates, strict=False))
        updates = [update.tolist() for weight, update in pairs if weight.dim() > 1]
        moved = fmean([bool(update.any()) for weight, update in pairs if weight.dim() <= 1] or [0])
        outputs, inputs = _flat(self._outputs), _flat(self._inputs)
        return Evidence(losses, outputs, self._elements, inputs, _flat(weights), updates, moved, self._is_random)


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    """Return evenly spaced elements, the same in any memory format. A sharded tensor gives this rank's shard."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_complex() or not tensor.numel():
        return torch.zeros(0)
    places = torch.linspace(0, tensor.numel() - 1, SAMPLE, dtype=torch.float64).long().to(tensor.device)
    return tensor.detach().take(places).float()


def _flat(samples: list[torch.Tensor]) -> list[float]:
    return [value for sample in samples for value in sample.tolist()]


def _random_state() -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
