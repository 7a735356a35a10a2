"""`requires_grad`: the grad mode of each call, and frozen weights. The rest is up to the user's loop."""

from typing import Any

from ..way import Call, Setting


class NoGrad(Setting):
    drops_gradients = True

    def around(self, call: Call) -> Call:
        import torch

        is_enabled, enable = torch.is_grad_enabled, torch._C._set_grad_enabled

        def without_gradients(*args: Any, **kwargs: Any) -> Any:  # torch.no_grad() takes ten times as long
            was_enabled = is_enabled()
            enable(False)
            try:
                return call(*args, **kwargs)
            finally:
                enable(was_enabled)

        return without_gradients


class InferenceMode(Setting):
    drops_gradients = True

    def around(self, call: Call) -> Call:
        import torch

        def in_inference_mode(*args: Any, **kwargs: Any) -> Any:
            with torch.inference_mode():
                return call(*args, **kwargs)

        return in_inference_mode


class Frozen(Setting):
    def on_model(self, model: Any) -> None:
        for parameter in model.parameters():
            parameter.requires_grad_(False)
