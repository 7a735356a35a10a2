"""`torch.jit.trace`."""

from collections.abc import Callable

from torch import nn

from runner.worker import torchscript
from runner.worker.flattening import Flattened
from runner.worker.source import Batch
from runner.worker.tensors import tensors

describe = torchscript.describe


def prepare(
    model: nn.Module, example: Batch, reload: bool = False, then: Callable[[nn.Module], nn.Module] | None = None
) -> nn.Module:
    flattened = Flattened(model, example)
    torchscript.stop_autocasting()
    # torch's own check would call the traced model and hide its warm-up.
    traced = torchscript.require("trace")(flattened, tuple(tensors(example.inputs)), check_trace=False)
    if then:
        traced = then(traced)
    return flattened.with_original_signature(torchscript.reloaded(traced) if reload else traced)
