"""`attention`: the switches that transformers and timm give their models, and torch's choice of kernel."""

import contextlib
from typing import Any

from ..way import Meaningless, Refusal, Setting

KERNELS = {"math": "math", "flash": "flash", "efficient": "mem_efficient", "cudnn": "cudnn"}


class Attention(Setting):
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def on_model(self, model: Any) -> None:
        if self.kind == "eager" and not attention_switches(model):
            raise Meaningless("attention=eager means nothing here: the model has no such switch; try math")
        for module in attention_switches(model):
            if hasattr(module, "fused_attn"):
                module.fused_attn = self.kind != "eager"
                continue
            try:
                module.set_attn_implementation("eager" if self.kind == "eager" else "sdpa")
            except ValueError as error:
                raise Refusal(f"{type(module).__name__} has no attention={self.kind}") from error


class AttentionKernel(Setting):
    def __init__(self, kind: str) -> None:
        self.kind = kind

    def set_flags(self, undo: contextlib.ExitStack) -> None:
        from torch.backends import cuda, mha

        undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)  # nn.MultiheadAttention's fast path would go round the kernel
        if self.kind in KERNELS:
            for kind, name in KERNELS.items():
                enable, was_enabled = getattr(cuda, f"enable_{name}_sdp"), getattr(cuda, f"{name}_sdp_enabled")()
                undo.callback(enable, was_enabled)
                enable(kind == self.kind)


def attention_switches(model: Any) -> list[Any]:
    return [one for one in model.modules() if hasattr(one, "set_attn_implementation") or "fused_attn" in vars(one)]
