"""What all tasks share: seeded batches, the state to restore, and the prepared model."""

import contextlib
import dataclasses
import functools
import itertools
import random
from collections.abc import Callable, Collection, Iterator
from typing import Any, ClassVar

import torch
from torch import nn

from runner.records.errors import CellError
from runner.records.setup import Setup
from runner.worker.data import placement
from runner.worker.data.feed import Feed
from runner.worker.data.source import Batch, Source, seed_everything
from runner.worker.data.variations import variation
from runner.worker.describe.fingerprints import sample_values
from runner.worker.state.model_state import State, named_state
from runner.worker.state.snapshot import Snapshot
from runner.worker.tensors import floats, map_tensors
from runner.worker.user_code.references import built_in, find
from runner.worker.ways import attention, backends
from runner.worker.workload.aliases import with_forward

Mark = Callable[[str], None]  # told the name of each phase as it ends
Observation = dict[str, Any]  # what is compared with eager, by kind: outputs, gradients, ...

DATA = "data"  # the phase of waiting for a batch
STEPS_BETWEEN_RESTORES = 8
FIRST_UNSEEN_INPUT = 1000
VARYING_FACTORS = (0.5, 0.625, 0.75, 0.875, 1, 1.125, 1.25, 1.375, 1.5)


class NonFiniteError(Exception):
    def __init__(self, trains: bool) -> None:
        super().__init__("the loss" if trains else "the output")
        self.remedy = "try a lower task.lr" if trains else "if that is meant, add measure.allow_nonfinite=true"


def ignore_phase(phase: str) -> None:
    pass


class Task:
    trains: ClassVar[bool] = False
    reference_strategy: ClassVar[str | None] = None  # the one that the others must agree with, if any
    has_phases: ClassVar[bool] = False
    has_layer_times: ClassVar[bool] = True  # its phases are those that `LayerTimer` knows
    updates_per_step = 1
    micro_batches = 1  # in a step
    new_tokens: int | None = None

    def __init__(self, setup: Setup, source: Source, device: torch.device, dtype: torch.dtype | None = None) -> None:
        """`dtype` converts the model and its inputs, for a reference in higher precision."""
        dtype = dtype or (None if setup.dtype == "auto" else getattr(torch, setup.dtype))
        self.setup, self.source, self.device, self._dtype = setup, source, device, dtype
        # Before any cast, so that they tell whether another build of the model has made the same.
        self.initial_weights = sample_values(w for w in source.module.parameters() if not nn.parameter.is_lazy(w))
        attention.choose(source.module, setup.attention)
        with contextlib.suppress(NotImplementedError):  # an exported program keeps the mode it was exported in
            source.module.train(self.is_in_training_mode())
        self.feed = self._open_feed()
        self.batch_sizes = batch_sizes(setup)
        self._lengths: set[int] = set()  # positions of inputs that stay on the CPU
        self.written = source.module  # as the user's own code knows it; `model` is what a mode gets
        self.stepped = self.written  # or its quantized copy
        self.quantized_share: float | None = None
        self.method: str | None = setup.model.options.get("method")
        self.model = self._place(with_forward(self.written, self.method) if self.method else self.written)
        loss = placement.beside_the_model(source.loss, device, dtype)
        self.source = dataclasses.replace(
            source, loss=loss, metric=placement.beside_the_model(source.metric, device, dtype)
        )
        self.batches = [self.draw(index) for index in range(len(self.batch_sizes))]
        # No step gets the tensors of the step before, so nothing can win by recognizing them.
        self.timed_batches = self.batches if len(self.batches) > 1 else [*self.batches, self.copy_of(self.batches[0])]
        self._inputs = Snapshot(tuple(self.timed_batches))
        self.mutates_inputs = False
        self.put_back: list[str] = []  # attributes of the model, before every step
        self.overflowing: list[str] = []  # the counters among them, which indexed out of bounds
        self.result: Any = None  # the latest loss or output that has not been looked at
        self.set_requires_grad()
        self.state = State(self.model, self.trains)

    def is_in_training_mode(self) -> bool:
        return self.trains

    def inputs_need_gradients(self) -> bool:
        return self.setup.requires_grad == "inputs"

    def function(self, option: str) -> Callable[..., Any] | None:
        """The user's own function behind an option of the task."""
        reference = self.setup.task.functions.get(option)
        return find(reference) if reference else self.source.given.get(option)

    def set_requires_grad(self) -> None:
        """Apply the strategy to the model's parameters."""

    def step(self, batch: Batch, mark: Mark) -> None:
        raise NotImplementedError

    def observe(self, batch: Batch) -> Observation:
        raise NotImplementedError

    def settle(self) -> None:
        """Called once, after the first step and before any is timed."""

    def update_weights(self) -> bool:
        """Change the trainable weights, if any, so that a mode's stale copy of one shows in the next call."""
        return False

    def forward(self, batch: Batch) -> Any:
        return self.call(*batch.args, **batch.kwargs)

    def forward_in_eager(self) -> None:
        call = self.model_call()
        self.autocasting(self.model)(*call.args, **call.kwargs)

    def grad_mode(self) -> contextlib.AbstractContextManager[Any]:
        return torch.enable_grad()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """What the model is always called under."""
        with self.grad_mode(), backends.applied(self.setup):
            yield

    def preparing(self) -> contextlib.AbstractContextManager[Any]:
        """The grad mode in which a mode traces or exports."""
        return self.grad_mode()

    def example(self) -> Batch:
        size_varies = len(self.batch_sizes) > 1
        index = int(size_varies and self.batch_sizes[0] == 1)  # exporting would take a size of 1 as fixed
        return dataclasses.replace(self.draw(index), size_varies=size_varies, trains=self.trains)

    def for_mode(self) -> nn.Module:
        """What a mode gets as the model."""
        setup = self.setup
        if setup.mode.is_recipe:
            return self.written
        if setup.quantize == "none" or setup.mode.has_own_runtime:
            return self.model
        self.stepped, self.quantized_share = built_in("ways", "quantize").quantized(self.written, setup.quantize)
        return with_forward(self.stepped, self.method) if self.method else self.stepped

    def model_call(self) -> Batch:
        """What a mode gets as its example."""
        return self.example()

    def rows(self) -> float:
        return self.micro_batches * sum(self.batch_sizes) / len(self.batch_sizes)

    def adopt(self, prepared: Callable[..., Any]) -> None:
        self.state.restore(counters=True)  # tracing in training mode moves BatchNorm's statistics
        self.prepared = prepared
        if not self.setup.mode.is_eager:
            self.state.follow(prepared if isinstance(prepared, nn.Module) else self.model)
        self.call, self.loss = self.autocasting(prepared), self.autocasting(self.source.loss)
        self._upcoming = itertools.cycle([(batch, self.bind(batch)) for batch in self.timed_batches])

    def next_step(self) -> tuple[Batch, Callable[[], Any]]:
        """The next batch and its step. Restores what the last step changed, so call it outside the timed region."""
        self.put_state_back()
        if self.feed:
            return (batch := self.fetch()), self.bind(batch)
        return next(self._upcoming)

    def put_state_back(self) -> None:
        if self.mutates_inputs:
            self._inputs.restore()
        if self.put_back:
            self._steady_state.restore(self.put_back)

    def fed_step(self, mark: Mark) -> None:
        """A step with its wait for the user's data."""
        batch = self.fetch()
        mark(DATA)
        self.step(batch, mark)

    def fetch(self) -> Batch:
        assert self.feed
        return self.copy_of(self.to_batch(self.feed.take()), copy=False)

    def to_batch(self, item: Any) -> Batch:
        return Batch.from_loader(item)

    def hold_steady(self, attributes: Collection[str]) -> None:
        """Keep these attributes of the model as they are now."""
        self.put_back = sorted(attributes)
        if attributes:
            self._steady_state = self.state.snapshot(only_counters=True)

    def stop_counters(self) -> bool:
        """After an index out of bounds: rewind, and from now on restore the counters before every step."""
        counters = sorted(self.state.counters() & self.state.changed_attributes() - set(self.put_back))
        if counters:
            with self.running():
                self.state.rewind()
                self.next_step()[1]()
            self.hold_steady([*self.put_back, *counters])
            self.overflowing += counters
        return bool(counters)

    @property
    def own_bytes(self) -> int:
        """The memory of our copies of the state and inputs, which the user's program would not hold."""
        in_use = set(self.stepped.parameters())
        replaced = sum(weight.nbytes for weight in self.written.parameters() if weight not in in_use)
        return replaced + self.state.bytes + self._inputs.bytes * (3 if len(self.batches) == 1 else 2) // 2

    def take_weights_of(self, other: "Task") -> None:
        self.model.load_state_dict(other.model.state_dict())
        self.state = State(self.model, self.trains)

    def bind(self, batch: Batch) -> Callable[[], Any]:
        return functools.partial(self.step, batch, ignore_phase)

    def draw(self, index: int) -> Batch:
        return self.copy_of(self.sample(index))

    def sample(self, index: int, varied: bool = False) -> Batch:
        """The same batch for the same seed and index, in every cell. `varied` resamples inputs that are not random."""
        seed_everything(self.setup.seed + 1 + index)
        batch = self.to_batch(self.feed.nth(index)) if self.feed else self.source.batch(self.size_to_draw(index))
        return dataclasses.replace(map_tensors(variation, batch), targets=batch.targets) if varied else batch

    def unseen(self, number: int, varied: bool) -> Batch:
        """A batch that no mode was prepared with."""
        return self.sample(number + (1 if self.feed else FIRST_UNSEEN_INPUT), varied)

    def copy_of(self, batch: Batch, copy: bool = True) -> Batch:
        """A copy on the device, in this cell's data type and memory format."""
        on_cpu = placement.staying_on_cpu(batch) | self._lengths if self.device.type != "cpu" else ()
        positions = itertools.count()
        batch = map_tensors(lambda tensor: self._convert(tensor, next(positions) in on_cpu, copy), batch)
        if self.inputs_need_gradients():
            if not floats(batch.inputs):
                raise CellError("skipped", "requires_grad=inputs means nothing here: no input is floating-point")
            for tensor in floats(batch.inputs):
                tensor.requires_grad_()
        return batch

    def size_to_draw(self, index: int) -> int:
        return self.batch_sizes[index % len(self.batch_sizes)]

    def autocast(self, cache: bool = True) -> contextlib.AbstractContextManager[Any]:
        if self.setup.precision == "float32":
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, getattr(torch, self.setup.precision), cache_enabled=cache)

    def restore(self) -> None:
        self.refuse_nonfinite()
        self.state.restore()
        self.mutates_inputs = self.mutates_inputs or bool(self._inputs.changed())

    def refuse_nonfinite(self) -> None:
        result, self.result = self.result, None
        if not self.setup.measure.allow_nonfinite and not all(t.isfinite().all() for t in floats(result)):
            raise NonFiniteError(self.trains)

    def autocasting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.setup.precision == "float32":
            return function

        def call(*args: Any, **kwargs: Any) -> Any:
            with self.autocast():
                return function(*args, **kwargs)

        return call

    def _open_feed(self) -> Feed | None:
        if not (data := self.source.data):
            return None
        if self.setup.shapes != "fixed":
            raise CellError(
                "skipped", "shapes=varying means nothing for model.data, whose batches have their own sizes"
            )
        return Feed(lambda: data(self.setup.batch_size), self.setup.seed + 1)

    def _place(self, model: nn.Module) -> nn.Module:
        model = model.to(self.device, self._dtype)

        def call(lengths: set[int]) -> None:
            self._lengths = lengths
            batch = self.example()
            model(*batch.args, **batch.kwargs)

        if self.device.type != "cpu":
            self._lengths = placement.find_lengths(model, lambda: self.sample(0), call)
        if any(nn.parameter.is_lazy(tensor) for _, tensor in named_state(model)):
            with torch.no_grad():
                call(self._lengths)
        if self.setup.memory_format == "channels_last":
            model = model.to(memory_format=torch.channels_last)
        return model

    def _convert(self, tensor: torch.Tensor, stays_on_cpu: bool, copy: bool) -> torch.Tensor:
        channels_last = self.setup.memory_format == "channels_last" and tensor.dim() == 4
        return tensor.detach().to(
            "cpu" if stays_on_cpu else self.device,
            self._dtype if tensor.is_floating_point() else None,
            non_blocking=not copy and not stays_on_cpu and self.device.type == "cuda",
            copy=copy,  # the user's function may hand out one tensor again and again
            memory_format=torch.channels_last if channels_last else torch.preserve_format,
        )


def batch_sizes(setup: Setup) -> list[int]:
    """One size, or for `shapes=varying` a seeded cycle round it, which starts with it."""
    size = setup.batch_size
    if setup.shapes == "fixed":
        return [size]
    # Not 1: BatchNorm cannot train on it, and compilers treat it as a case of its own.
    others = {max(2, round(size * factor)) for factor in VARYING_FACTORS} | {size + 1, size + 2}
    return [size, *random.Random(setup.seed).sample(sorted(others - {size}), len(others - {size}))]
