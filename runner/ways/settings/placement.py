"""The model's device and training mode, and `memory_format`."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..way import Setting


class Placement(Setting):
    def __init__(self, device: str, training: bool | None) -> None:
        self.device, self.training = device, training

    def on_model(self, model: Any) -> None:
        model.to(self.device)
        if self.training is not None:
            frozen = list(self._frozen_in(model)) if self.training else []
            with contextlib.suppress(NotImplementedError):  # an exported program keeps the mode it was exported in
                model.train(self.training)
            for module in frozen:
                module.eval()

    def _frozen_in(self, module: Any) -> Iterator[Any]:
        """The parts that were put in eval mode to hold them still. One that was only loaded that way has to train."""
        if not module.training:
            return
        for child in module.children():
            weights = list(child.parameters())
            is_held = hasattr(child, "running_mean") or (weights and not any(one.requires_grad for one in weights))
            if is_held and not child.training:
                yield child
            yield from self._frozen_in(child)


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
