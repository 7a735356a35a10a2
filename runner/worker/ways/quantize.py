"""`quantize`, by torchao."""

import copy

from torch import nn

from runner.records.errors import CellError
from runner.worker.state.model_state import named_state
from runner.worker.ways import extras

with extras.needing("quantize"):
    from torchao import quantization

CONFIGS = {
    "int8": quantization.Int8DynamicActivationInt8WeightConfig,
    "int8_weights": quantization.Int8WeightOnlyConfig,
}


def quantized(model: nn.Module, kind: str) -> tuple[nn.Module, float]:
    """A quantized copy, and the share of its weights that is. The model itself stays exact, for the check."""
    made = copy.deepcopy(model, {id(tensor): tensor for _, tensor in named_state(model)})
    # By default it would turn on TF32 and more, for the whole process.
    quantization.quantize_(made, CONFIGS[kind](set_inductor_config=False))
    originals = set(model.parameters())
    count = sum(weight.numel() for weight in made.parameters() if weight not in originals)
    if not count:
        raise CellError("skipped", f"quantize={kind} means nothing here: torchao finds no nn.Linear to quantize")
    return made, count / sum(weight.numel() for weight in made.parameters())
