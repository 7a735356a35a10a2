"""`dtype`, which casts the weights and the inputs, and `precision`, which is autocast."""

import fnmatch
from typing import Any

from ..way import Call, Setting, is_spared


class Cast(Setting):
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def on_model(self, model: Any) -> None:
        import torch

        kept = kept_in_float32(model, self.dtype)

        def cast(tensor: Any) -> Any:
            return tensor.float() if id(tensor) in kept else self.convert(tensor)

        has_complex = any(one.is_complex() for one in (*model.parameters(), *model.buffers()))  # `to` makes them real
        if not (kept or has_complex or any(map(is_spared, model.modules()))):
            model.to(getattr(torch, self.dtype))
            return
        for module in (one for one in model.modules() if not is_spared(one)):
            module._apply(cast, recurse=False)

    def convert(self, tensor: Any) -> Any:
        import torch

        return tensor.to(getattr(torch, self.dtype)) if tensor.is_floating_point() else tensor


def kept_in_float32(model: Any, dtype: str) -> dict[int, Any]:
    """By id, the tensors that transformers leaves in float32 when it loads a model in half precision.

    Those are the frequencies of rotary positions, whose error grows with the position, and the weights that a model
    names. Its code expects them in float32, as other code does not.
    """
    if dtype not in ("bfloat16", "float16"):
        return {}
    kept = []
    for module in model.modules():
        if any(kind.__module__.startswith("transformers.") for kind in type(module).__mro__):
            kept += [buffer for name, buffer in module.named_buffers(recurse=False) if "inv_freq" in name]
        patterns = [*(getattr(module, "_keep_in_fp32_modules_strict", None) or ())]
        if dtype == "float16":
            patterns += getattr(module, "_keep_in_fp32_modules", None) or ()
        for pattern in patterns:
            named = [*module.named_parameters(), *module.named_buffers()]
            kept += [tensor for name, tensor in named if fnmatch.fnmatchcase(name, f"*{pattern}*")]
    return {id(tensor): tensor for tensor in kept if tensor.is_floating_point()}


class Autocast(Setting):
    def __init__(self, device: str, dtype: str) -> None:
        self.device, self.dtype = device.partition(":")[0], dtype

    def around(self, call: Call) -> Call:
        import torch

        def autocasting(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(self.device, getattr(torch, self.dtype)):
                return call(*args, **kwargs)

        return autocasting
