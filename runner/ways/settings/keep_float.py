"""`keep_float`: marks submodules to stay in float32, so that casts, autocast and quantization skip them."""

import itertools
from typing import Any

from ..structures import converted
from ..submodules import named_parts, wrap_forward
from ..way import Call, Setting


class KeepFloat(Setting):
    def __init__(self, patterns: list[str], device: str, dtype: str | None = None, autocast: bool = False) -> None:
        """`dtype` is what the rest of the model is cast to."""
        self.patterns, self.device, self.dtype, self.autocast = patterns, device.partition(":")[0], dtype, autocast

    def on_model(self, model: Any) -> None:
        for part in self.parts(model):
            self.spare(part)

    def parts(self, model: Any) -> list[Any]:
        """The named submodules, and those that share a weight with them."""
        named = [model.get_submodule(name) for name in named_parts(model, self.patterns, "keep_float")]
        inside = {one for part in named for one in part.modules()}
        weights = {weight for part in named for weight in part.parameters()}
        tied = [one for one in model.modules() if one not in inside and weights & set(one.parameters(recurse=False))]
        return [*itertools.chain.from_iterable(map(callable_parts, named)), *tied]

    def spare(self, part: Any) -> None:
        for module in part.modules():
            module.keeps_float = True
        if (self.dtype or self.autocast) and no_fast_path not in part._forward_pre_hooks.values():
            part.register_forward_pre_hook(no_fast_path)
            wrap_forward(part, self._in_float32, "keep_float")

    def _in_float32(self, part: Any, forward: Call, /, *args: Any, **kwargs: Any) -> Any:
        import torch

        def widened(tensor: Any) -> Any:
            return tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor

        def narrowed(tensor: Any) -> Any:
            return tensor.to(getattr(torch, str(self.dtype))) if tensor.dtype == torch.float32 else tensor

        args, kwargs = (
            tuple(converted(widened, one) for one in args),
            {k: converted(widened, v) for k, v in kwargs.items()},
        )
        if self.autocast:
            with torch.autocast(self.device, enabled=False):
                output = forward(*args, **kwargs)
        else:
            output = forward(*args, **kwargs)
        return converted(narrowed, output) if self.dtype else output


def no_fast_path(module: Any, args: Any) -> None:
    """Do nothing. nn.TransformerEncoderLayer calls its submodules only if one of them has a hook, such as this."""


def callable_parts(module: Any) -> list[Any]:
    """Return the module, or its children if it has no `forward`: a `ModuleList` is never called itself."""
    import torch

    if type(module).forward is not torch.nn.Module.forward:
        return [module]
    return [part for child in module.children() for part in callable_parts(child)]
