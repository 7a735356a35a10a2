"""The model as it is."""

from torch import nn

from runner.worker.workload.source import Batch


def prepare(model: nn.Module, example: Batch) -> nn.Module:
    return model
