"""What all tasks share: seeded batches, the state to restore, and the prepared model."""

import contextlib
import dataclasses
import functools
import random
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import nn

from runner.records.errors import CellError
from runner.records.setup import Setup
from runner.worker.source import Batch, Source, seed_everything
from runner.worker.state import State, named_state
from runner.worker.tensors import floats, map_tensors, tensors
from runner.worker.variations import variation

Mark = Callable[[str], None]  # told the name of each phase as it ends
Observation = dict[str, Any]  # what is compared with eager, by kind: outputs, gradients, ...

STEPS_BETWEEN_RESTORES = 8
VARYING_FACTORS = (0.5, 0.625, 0.75, 0.875, 1, 1.125, 1.25, 1.375, 1.5)


class NonFiniteError(Exception):
    pass


def ignore_phase(phase: str) -> None:
    pass


class Task:
    trains: ClassVar[bool] = False
    reference_strategy: ClassVar[str | None] = None  # the one that the others must agree with, if any
    updates_per_step = 1

    def __init__(self, setup: Setup, source: Source, device: torch.device, dtype: torch.dtype | None = None) -> None:
        """`dtype` converts the model and its inputs, for a reference in higher precision."""
        self.setup, self.source, self.device, self._dtype = setup, source, device, dtype
        with contextlib.suppress(NotImplementedError):  # an exported program keeps the mode it was exported in
            source.module.train(self.trains)
        self.batch_sizes = batch_sizes(setup)
        self.batches = [self.draw(index) for index in range(len(self.batch_sizes))]
        self._pristine = [(tensor, tensor.detach().clone()) for tensor in tensors(self.batches)]
        self.mutates_inputs = False
        self.result: Any = None  # the latest loss or output that has not been looked at
        self.model = self._place(source.module)
        self.set_requires_grad()
        self.state = State(self.model, self.trains)

    def set_requires_grad(self) -> None:
        """Apply the strategy to the model's parameters."""

    def step(self, batch: Batch, mark: Mark) -> None:
        raise NotImplementedError

    def observe(self, batch: Batch) -> Observation:
        raise NotImplementedError

    def grad_mode(self) -> contextlib.AbstractContextManager[Any]:
        return torch.enable_grad()

    def preparing(self) -> contextlib.AbstractContextManager[Any]:
        """The grad mode in which a mode traces or exports."""
        return self.grad_mode()

    def example(self) -> Batch:
        index = int(len(self.batches) > 1 and self.batch_sizes[0] == 1)  # exporting would take a size of 1 as fixed
        return dataclasses.replace(self.draw(index), size_varies=len(self.batches) > 1, trains=self.trains)

    def rows(self) -> float:
        return sum(self.batch_sizes) / len(self.batch_sizes)

    def adopt(self, prepared: Callable[..., Any]) -> None:
        self.state.restore()  # tracing in training mode moves BatchNorm's statistics
        self.prepared = prepared
        self.module = prepared if isinstance(prepared, nn.Module) else self.model
        if self.module is not self.model:
            self.state.follow(self.module)
        self.call, self.loss = self.autocasting(prepared), self.autocasting(self.source.loss)
        self.steps = [self.bind(batch) for batch in self.batches]

    def take_weights_of(self, other: "Task") -> None:
        self.model.load_state_dict(other.model.state_dict())
        self.state = State(self.model, self.trains)

    def bind(self, batch: Batch) -> Callable[[], Any]:
        return functools.partial(self.step, batch, ignore_phase)

    def draw(self, index: int, varied: bool = False) -> Batch:
        """The same batch for the same seed and index, in every cell. `varied` resamples inputs that are not random."""
        seed_everything(self.setup.seed + 1 + index)
        batch = self.source.batch(self.size_to_draw(index))
        if varied:
            batch = dataclasses.replace(map_tensors(variation, batch), targets=batch.targets)
        batch = map_tensors(self._convert, batch)
        if self.setup.requires_grad == "inputs":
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
        # By value: writing through `.data` leaves no other trace.
        self.mutates_inputs = self.mutates_inputs or not all(_equal(*pair) for pair in self._pristine)

    def refresh_inputs(self) -> None:
        if self.mutates_inputs:
            with torch.no_grad():
                for tensor, pristine in self._pristine:
                    if tensor.shape != pristine.shape:
                        tensor.resize_as_(pristine)
                    tensor.copy_(pristine)

    def refuse_nonfinite(self) -> None:
        result, self.result = self.result, None
        if not self.setup.measure.allow_nonfinite and not all(t.isfinite().all() for t in floats(result)):
            raise NonFiniteError("the loss" if self.trains else "the output")

    def autocasting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if self.setup.precision == "float32":
            return function

        def call(*args: Any, **kwargs: Any) -> Any:
            with self.autocast():
                return function(*args, **kwargs)

        return call

    def _place(self, model: nn.Module) -> nn.Module:
        model = model.to(self.device)
        if any(nn.parameter.is_lazy(tensor) for _, tensor in named_state(model)):
            batch = self.example()
            with torch.no_grad():
                model(*batch.args, **batch.kwargs)
        if self._dtype:
            model = model.to(self._dtype)
        if self.setup.memory_format == "channels_last":
            model = model.to(memory_format=torch.channels_last)
        return model

    def _convert(self, tensor: torch.Tensor) -> torch.Tensor:
        channels_last = self.setup.memory_format == "channels_last" and tensor.dim() == 4
        return tensor.detach().to(
            self.device,
            self._dtype if tensor.is_floating_point() else None,
            copy=True,  # the user's function may hand out one tensor again and again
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


def _equal(tensor: torch.Tensor, pristine: torch.Tensor) -> bool:
    return tensor.layout != torch.strided or torch.equal(tensor, pristine)
