"""A `best.py`, tried before it is handed over."""

import runpy
from collections.abc import Callable
from typing import Any

from torch import nn

from runner.worker.data.source import Batch
from runner.worker.workload.aliases import unwrapped


def prepare(model: nn.Module, example: Batch, file: str) -> Callable[..., Any]:
    return runpy.run_path(file)["prepare"](unwrapped(model), *example.args, **example.kwargs)
