"""`dtype`, which casts the weights and the inputs, and `precision`, which is autocast."""

from typing import Any

from ..way import Call, Setting, is_spared


class Cast(Setting):
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def on_model(self, model: Any) -> None:
        import torch

        if not any(map(is_spared, model.modules())):
            model.to(getattr(torch, self.dtype))
            return
        for module in (one for one in model.modules() if not is_spared(one)):
            module._apply(self.convert, recurse=False)

    def convert(self, tensor: Any) -> Any:
        import torch

        return tensor.to(getattr(torch, self.dtype)) if tensor.is_floating_point() else tensor


class Autocast(Setting):
    def __init__(self, device: str, dtype: str) -> None:
        self.device, self.dtype = device.partition(":")[0], dtype

    def around(self, call: Call) -> Call:
        import torch

        def autocasting(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast(self.device, getattr(torch, self.dtype)):
                return call(*args, **kwargs)

        return autocasting
