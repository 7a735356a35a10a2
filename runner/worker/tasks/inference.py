"""One forward call in eval mode."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from runner.worker.data.source import Batch
from runner.worker.tasks.task import Mark, Observation, Task


class Inference(Task):
    takes_any_size = True

    def grad_mode(self) -> contextlib.AbstractContextManager[Any]:
        modes = {"no_grad": torch.no_grad, "inference_mode": torch.inference_mode}
        return modes.get(self.setup.requires_grad, torch.enable_grad)()

    def bind(self, batch: Batch) -> Callable[[], Any]:
        return functools.partial(self.call, *batch.args, **batch.kwargs)

    def step(self, batch: Batch, mark: Mark) -> None:
        self.result = None  # free the last step's graph before making the next
        self.result = self.call(*batch.args, **batch.kwargs)
        mark("forward")

    def observe(self, batch: Batch) -> Observation:
        return {"outputs": self.call(*batch.args, **batch.kwargs)}


TASK = Inference
