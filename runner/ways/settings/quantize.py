"""`quantize`, by torchao."""

import importlib
from typing import Any

from ..way import Meaningless, Setting, is_spared

CONFIGS = {"int8": "Int8DynamicActivationInt8WeightConfig", "int8_weights": "Int8WeightOnlyConfig"}


class Quantize(Setting):
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def transform(self, model: Any) -> None:
        from torchao import quantization

        if self.kind == "int4":
            raise Meaningless("quantize=int4 needs mode=genai, with task=generate")
        if self.kind not in CONFIGS:
            raise Meaningless(f"quantize={self.kind} needs mode=onnx: only ONNX Runtime is calibrated here")
        before = set(model.parameters())
        if any(type(weight).__module__.startswith("torchao") for weight in before):
            return  # the model is quantized already
        # By default torchao would turn on TF32 and more, for the whole process.
        config = getattr(quantization, CONFIGS[self.kind])(set_inductor_config=False)
        is_linear = quantization.quant_api._is_linear  # torchao's default filter
        quantization.quantize_(model, config, lambda module, name: is_linear(module, name) and not is_spared(module))
        if before >= set(model.parameters()):
            raise Meaningless(f"quantize={self.kind} means nothing here: torchao finds no nn.Linear to quantize")


def preload() -> None:
    importlib.import_module("torchao.quantization")
