"""The model as it is."""

from collections.abc import Callable
from typing import Any

from torch import nn

from runner.worker.workload.aliases import unwrapped
from runner.worker.workload.source import Batch


def prepare(model: nn.Module, example: Batch) -> Callable[..., Any]:
    return unwrapped(model)
