"""`torch.jit.script`."""

from torch import nn

from runner.worker.data.source import Batch
from runner.worker.modes import torchscript
from runner.worker.modes.flattening import refuse_cache
from runner.worker.workload.aliases import unwrapped

describe = torchscript.describe


def prepare(model: nn.Module, example: Batch, reload: bool = False) -> nn.Module:
    refuse_cache(example)
    scripted = torchscript.require("script")(unwrapped(model))
    return torchscript.reloaded(scripted) if reload else scripted
