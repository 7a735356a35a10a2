"""What a script's first steps leave to compare: losses, and a sample of the inputs and of each weight's update."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from runner.records.samples import OutputSample
from runner.ways.structures import floats, tensors
from runner.worker.describe.fingerprints import has_drawn_since, output_sample, random_state
from runner.worker.together.peers import local_shard

COMPARED_STEPS = 3  # training blows rounding up, so that later steps can differ by any amount
MOST_LOSSES = 200
SAMPLE = 64


@dataclass(frozen=True)
class Evidence:
    losses: list[float] = field(default_factory=list)  # by step, summed over its calls of backward
    outputs: list[list[float]] = field(default_factory=list)  # by tensor, of a script that only predicts
    elements: int = 0  # of the first input, over all calls in the first step
    calls: int = 0  # in the first step
    inputs: list[float] = field(default_factory=list)  # of the calls whose inputs no model has made
    weights: list[float] = field(default_factory=list)  # before any update
    updates: list[list[float]] = field(default_factory=list)  # by matrix or kernel, over the compared steps
    vectors_moved: float = 0  # the share of the other weights that were updated
    is_random: bool = False  # the model draws random numbers
    shapes: list[list[int]] = field(default_factory=list)  # of the weights that train
    repeats_a_batch: bool = False  # in the compared steps
    switched: int = 0  # the weights that it has frozen or unfrozen since the compared steps
    stream_copies: int = 1  # how many of the loader's workers give each row
    loading: list[int] = field(default_factory=list)  # its workers, and whether they persist: they draw numbers too

    def output_sample(self) -> OutputSample:
        series = {"losses": self.losses[:COMPARED_STEPS], "outputs": [value for one in self.outputs for value in one]}
        return output_sample({name: [torch.tensor(values)] for name, values in series.items()}, self.is_random)

    def save(self, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(asdict(self)))  # a loss may be NaN, which our strict JSON refuses

    @classmethod
    def load(cls, file: Path) -> "Evidence":
        return cls(**json.loads(file.read_text()))


class Recorder:
    """Collects a script's `Evidence`. Tensors stay on their device, since reading them would make the host wait."""

    def __init__(self) -> None:
        self._losses: list[list[torch.Tensor]] = [[]]
        self._inputs: list[torch.Tensor] = []
        self._batches: list[torch.Tensor] = []
        self._outputs: list[torch.Tensor] = []
        self._elements = self._calls = 0
        self._before: dict[torch.Tensor, torch.Tensor] = {}
        self._required_grad: dict[torch.Tensor, bool] = {}
        self._updates: list[torch.Tensor] = []
        self._is_random = False
        self._scaled: Any = None  # a gradient scaler's last output
        self._unscaled: Any = None  # and its input
        self.trained: list[torch.Tensor] = []  # the weights that had a gradient when their optimizer stepped
        self.is_early = True

    @property
    def weights(self) -> list[torch.Tensor]:
        return list(self._before)

    @property
    def data(self) -> list[float]:
        """A sample of the first batches, as a loader gave them or else as the model got them."""
        return _flat(self._batches or self._inputs)

    @property
    def switched(self) -> int:
        return sum(weight.numel() for weight, was_on in self._required_grad.items() if weight.requires_grad != was_on)

    def note_batch(self, batch: Any) -> None:
        if self.is_early:
            self._batches += map(_sample, tensors(batch))

    def watch_call(self, call: Callable[..., Any], ends_steps: bool, /, *args: Any, **kwargs: Any) -> Any:
        """Call a model. `ends_steps` says that steps end with such calls, and so begin anywhere in the loop."""
        given, state = tensors((args, kwargs)), random_state()
        if given and len(self._losses) == 1:
            self._elements += given[0].numel()
            self._calls += 1
        # Only a loop's first call shows its data. A later one may get a model's outputs, which a faulty way changes.
        steps_to_sample = 1 if ends_steps else len(self._losses)
        if len(self._inputs) < steps_to_sample:
            self._inputs.append(_sample(given[0]) if given else torch.zeros(0))
        output = call(*args, **kwargs)
        self._is_random |= has_drawn_since(state)
        return output

    def note_output(self, output: Any) -> None:
        if self.is_early:
            self._outputs += map(_sample, floats(output) or tensors(output))

    def note_scaling(self, unscaled: Any, scaled: Any) -> None:
        self._unscaled, self._scaled = unscaled, scaled

    def note_loss(self, loss: Any) -> None:
        if loss is self._scaled:
            loss = self._unscaled
        self._unscaled = self._scaled = None
        if len(self._losses) <= MOST_LOSSES and isinstance(loss, torch.Tensor) and loss.numel() == 1:
            self._losses[-1].append(loss.detach().clone())

    def note_weights(self, weights: Iterable[torch.Tensor]) -> None:
        if not self.is_early:
            return
        for weight in weights:
            if weight not in self._before and not is_lazy(weight):
                self._before[weight] = _sample(weight)
                if weight.grad is not None:
                    self.trained.append(weight)

    def end_step(self) -> None:
        if self.is_early:
            self._required_grad = {weight: weight.requires_grad for weight in self._before}
        if self.is_early and not any(update.any() for update in self._updates):  # a schedule may start at 0
            self._updates = [_sample(weight) - before for weight, before in self._before.items()]
        if len(self._losses) <= MOST_LOSSES:
            self._losses.append([])
        self.is_early = len(self._losses) <= COMPARED_STEPS

    def evidence(self) -> Evidence:
        updated = list(zip(self._before, self._updates, strict=False))
        # A bias may have a gradient of zero in theory, of which Adam makes noise, so its values do not count.
        vectors_moved = [bool(update.any()) for weight, update in updated if weight.dim() <= 1]
        return Evidence(
            losses=[sum(loss.item() for loss in step) for step in self._losses[:-1] if step],
            outputs=[sample.tolist() for sample in self._outputs if sample.numel()],
            elements=self._elements,
            calls=self._calls,
            inputs=_flat(self._inputs),
            weights=_flat([before[:4] for before in self._before.values()]),
            updates=[update.tolist() for weight, update in updated if weight.dim() > 1],
            vectors_moved=fmean(vectors_moved) if vectors_moved else 0,
            is_random=self._is_random,
            shapes=sorted(list(weight.shape) for weight in self._before),
            switched=self.switched,
            repeats_a_batch=len({tuple(sample.tolist()) for sample in self._inputs}) < len(self._inputs),
        )


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    """Return evenly spaced elements, the same in any memory format. A sharded tensor gives this rank's shard."""
    tensor = local_shard(tensor)
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_complex() or not tensor.numel():
        return torch.zeros(0)
    places = torch.linspace(0, tensor.numel() - 1, SAMPLE, dtype=torch.float64, device="cpu").long()
    tensor, indices = torch.atleast_1d(tensor.detach()), list[torch.Tensor]()
    for size in reversed(tensor.shape):  # by dimension, since MPS has no `take`
        indices.insert(0, (places % size).to(tensor.device))
        places = places // size
    return tensor[tuple(indices)].float()


def _flat(samples: list[torch.Tensor]) -> list[float]:
    return [value for sample in samples for value in sample.tolist()]
