"""One epoch of shuffled mini-batches, then the gradient of the output with respect to all rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset

from runner.records.errors import CellError
from runner.records.samples import DATA
from runner.ways.structures import fill, floats, map_tensors, tensors
from runner.worker.data.source import Batch
from runner.worker.tasks.task import Mark, Observation, ignore_phase
from runner.worker.tasks.train import Train


class InputGrad(Train):
    """Here a `Batch` is the whole data set."""

    reference_strategy = "toggle"

    def size_to_draw(self, index: int) -> int:
        return self.setup.task.options["samples"]

    def rows(self) -> float:
        return self.size_to_draw(0)

    def copy_of(self, batch: Batch, copy: bool = True) -> Batch:
        data = super().copy_of(batch, copy)
        if not floats(data.inputs):
            raise CellError("skipped", "task=input_grad means nothing here: no input is floating-point")
        for tensor in floats(data.inputs):
            tensor.requires_grad_(self.setup.requires_grad == "always")
        return data

    def example(self) -> Batch:
        # At least two rows: exporting would take a size of 1 as fixed.
        return map_tensors(lambda tensor: tensor[: max(2, self.setup.batch_size)].detach(), self.draw(0))

    def adopt(self, fast: Callable[..., Any], made: Any = None, replaces_weights: bool = False) -> None:
        super().adopt(fast, made, replaces_weights)
        self.updates_per_step = -(-self.size_to_draw(0) // self.setup.batch_size)
        self._graded_inputs = []  # as in the user's own loop, nothing clears the data set's gradient

    def restore(self) -> None:
        super().restore()
        for tensor in floats(self.timed_batches):
            tensor.grad = None

    def step(self, batch: Batch, mark: Mark) -> None:
        self._epoch(batch, mark)
        self._input_gradients(batch)
        mark("input_grad")

    def update_weights(self) -> bool:
        return False  # every epoch updates them already

    def updates(self, batch: Batch) -> None:
        """Return None, since `observe` compares the trained weights themselves."""

    def observe(self, batch: Batch) -> Observation:
        self.restore()  # over several epochs, rounding would add up
        self.optimizers.restore(as_made=True)
        self._epoch(batch, ignore_phase)
        return {"input gradients": self._input_gradients(batch), "trained weights": self.state.parameters()}

    def _epoch(self, data: Batch, mark: Mark) -> None:
        order = torch.Generator().manual_seed(self.setup.seed)
        for columns in DataLoader(TensorDataset(*tensors(data)), self.setup.batch_size, shuffle=True, generator=order):
            batch = fill(data, columns)
            mark(DATA)
            super().step(batch, mark)
        self.result = self.result.clone()  # a CUDA graph writes over its last output in the next call
        mark(DATA)

    def _input_gradients(self, data: Batch) -> tuple[torch.Tensor | None, ...]:
        if self.setup.requires_grad == "detach":
            data = map_tensors(torch.Tensor.detach, data)
        inputs = [tensor.requires_grad_() for tensor in floats(data.inputs)]
        output = self.call(*data.args, **data.kwargs)
        total = torch.stack([tensor.sum() for tensor in floats(output)]).sum()
        gradients = torch.autograd.grad(total, inputs, allow_unused=True)
        if self.setup.requires_grad == "toggle":
            for tensor in inputs:
                tensor.requires_grad_(False)
        return gradients


TASK = InputGrad
