"""`torch.jit.trace`, then `torch.jit.freeze`."""

from torch import nn

from runner.records.errors import CellError
from runner.worker.data.source import Batch
from runner.worker.modes import torchscript
from runner.worker.modes.flattening import Flattened

describe = torchscript.describe


def prepare(model: nn.Module, example: Batch, reload: bool = False) -> nn.Module:
    if example.trains:
        raise CellError("unsupported", "freezing turns the weights into constants, which cannot train")
    flattened = Flattened(model, example)
    frozen = torchscript.require("freeze")(torchscript.trace(flattened, flattened.example))
    return flattened.with_original_signature(torchscript.reloaded(frozen) if reload else frozen)
