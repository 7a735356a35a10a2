"""`torch.jit.script`."""

from torch import nn

from runner.worker.modes import torchscript
from runner.worker.workload.source import Batch

describe = torchscript.describe


def prepare(model: nn.Module, example: Batch, reload: bool = False) -> nn.Module:
    scripted = torchscript.require("script")(model)
    return torchscript.reloaded(scripted) if reload else scripted
