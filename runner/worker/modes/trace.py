"""`torch.jit.trace`."""

from torch import nn

from runner.worker.data.source import Batch
from runner.worker.modes import torchscript
from runner.worker.modes.flattening import Flattened

describe = torchscript.describe


def prepare(model: nn.Module, example: Batch, reload: bool = False) -> nn.Module:
    flattened = Flattened(model, example)
    traced = torchscript.trace(flattened, flattened.example)
    return flattened.with_original_signature(torchscript.reloaded(traced) if reload else traced)
