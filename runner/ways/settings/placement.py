"""The model's device and training mode, and `memory_format`."""

import contextlib
from typing import Any

from ..way import Setting


class Placement(Setting):
    def __init__(self, device: str, training: bool | None) -> None:
        self.device, self.training = device, training

    def on_model(self, model: Any) -> None:
        model.to(self.device)
        if self.training is not None:
            with contextlib.suppress(NotImplementedError):  # an exported program keeps the mode it was exported in
                model.train(self.training)


class ChannelsLast(Setting):
    def on_model(self, model: Any) -> None:
        import torch

        def laid_out(tensor: Any) -> Any:
            return tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor

        if not any(map(torch.nn.parameter.is_lazy, model.parameters())):
            model._apply(laid_out)  # `to` raises on 5 dimensions, and a model's own `to` may not take a layout

    def convert(self, tensor: Any) -> Any:
        import torch

        return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor
