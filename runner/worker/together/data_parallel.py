"""A training task under DistributedDataParallel, which wraps the model as its mode has prepared it."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from runner.records.errors import CellError
from runner.ways.aliases import calling
from runner.ways.way import Call, converting
from runner.worker.data.source import Batch, seed_everything
from runner.worker.tasks.optimizers import refuse_copied_weights
from runner.worker.tasks.task import Task, ignore_phase


class DataParallel:
    def __init__(self, task: Task) -> None:
        refuse_copied_weights(task)
        self.task, self._local, self._calls = task, task.recipe.entry(task.call), itertools.count(1)
        self.every: int | None = task.micro_batches  # synchronize on every n-th call, or never if None
        if not (used := self._weights_in_use()):
            raise CellError(
                "skipped", "DDP synchronizes in a weight's backward, and the step calls none that reaches one"
            )
        self.finds_unused = bool(task.setup.task.options.get("find_unused") or task.state.parameters().keys() - used)
        for tensor in task.state.saved_tensors():  # ranks must restore alike, even if the factory ignores the seed
            dist.broadcast(tensor, 0)
        self._module = DistributedDataParallel(
            _Holder(task.written, self._local), find_unused_parameters=self.finds_unused
        )
        self._call_through(self._call)

    @contextlib.contextmanager
    def synchronizing(self, every: int | None) -> Iterator[None]:
        before, self.every = self.every, every
        try:
            yield
        finally:
            self.every, self._calls = before, itertools.count(1)

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        if self.every is None:
            return self._local(*args, **kwargs)
        with self._module.no_sync() if next(self._calls) % self.every else contextlib.nullcontext():
            return self._module(*args, **kwargs)

    def _call_through(self, call: Call) -> None:
        task = self.task
        task.call_through(calling(task.written, task.recipe.replaces, call) if task.recipe.replaces else call)

    def _weights_in_use(self) -> set[str]:
        """Return the names of the weights that get a gradient in a step.

        The step runs in eager, since torch.compile splits its graph for DDP only if its first call is under DDP.
        """
        task, recipe = self.task, self.task.recipe
        self._call_through(recipe.around(converting(task.model, recipe.convert)))
        with torch.compiler.set_stance("force_eager"):
            return set(gradients_of(task, task.example()))


class _Holder(nn.Module):
    def __init__(self, model: nn.Module, call: Call) -> None:
        super().__init__()
        self.model = model
        vars(self)["forward"] = call


class _BackwardEnded(BaseException):
    """Stops a step after its first backward. It is not an Exception, which the user's step might catch."""


def gradients_of(task: Task, batch: Batch, seed: int = 0) -> dict[str, torch.Tensor]:
    """Run a step from the initial weights, stop it after its first backward, and return the unscaled gradients."""
    backward, weights = torch.autograd.backward, task.state.parameters()

    def and_stop(*args: Any, **kwargs: Any) -> None:
        backward(*args, **kwargs)
        raise _BackwardEnded

    with task.running():
        task.state.rewind()
        task.written.zero_grad()
        seed_everything(seed)
        with mock.patch("torch.autograd.backward", and_stop), contextlib.suppress(_BackwardEnded):
            task.step(batch, ignore_phase)
        scale = task.loss_scale()
        found = {name: weight.grad / scale for name, weight in weights.items() if weight.grad is not None}
        task.written.zero_grad()
        task.state.rewind()
    return found
