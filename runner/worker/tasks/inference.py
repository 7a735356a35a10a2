"""One forward call in eval mode."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from runner.worker.data.source import Batch
from runner.worker.modes.flattening import Unflattened
from runner.worker.tasks.task import Mark, Observation, Task


class Inference(Task):
    def set_requires_grad(self) -> None:
        if self.setup.requires_grad == "frozen":
            for parameter in self.model.parameters():
                parameter.requires_grad_(False)

    def grad_mode(self) -> contextlib.AbstractContextManager[Any]:
        modes = {"no_grad": torch.no_grad, "inference_mode": torch.inference_mode}
        return modes.get(self.setup.requires_grad, torch.enable_grad)()

    def preparing(self) -> contextlib.AbstractContextManager[Any]:
        # Constants made under inference_mode could not be saved or updated later.
        return torch.no_grad() if self.setup.requires_grad == "inference_mode" else self.grad_mode()

    def bind(self, batch: Batch) -> Callable[[], Any]:
        if isinstance(self.prepared, Unflattened):  # the wrapper is ours, so it is not timed
            return functools.partial(self.autocasting(self.prepared.flat), *batch.tensors)
        return functools.partial(self.call, *batch.args, **batch.kwargs)

    def step(self, batch: Batch, mark: Mark) -> None:
        self.result = None  # or its graph would be alive beside the next one
        self.result = self.call(*batch.args, **batch.kwargs)
        mark("forward")

    def observe(self, batch: Batch) -> Observation:
        return {"outputs": self.call(*batch.args, **batch.kwargs)}


TASK = Inference
