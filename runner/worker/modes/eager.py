"""The model as it is."""

from collections.abc import Callable
from typing import Any

from torch import nn

from runner.worker.data.source import Batch
from runner.worker.workload.aliases import unwrapped


def prepare(model: nn.Module, example: Batch) -> Callable[..., Any]:
    return unwrapped(model)
