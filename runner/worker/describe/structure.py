"""What the model is made of, as far as that tells which ways can matter to it."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from runner.records.errors import CellError
from runner.ways.settings.attention import attention_switches
from runner.ways.structures import is_object, is_opaque, leaves, tensors
from runner.ways.submodules import outermost

MOST_PARTS, SMALLEST_SHARE = 2, 0.1  # of the weights


def attention_in_use(model: nn.Module) -> str | None:
    for module in attention_switches(model):
        if hasattr(module, "fused_attn"):
            return "sdpa" if module.fused_attn else "eager"
        if any("Attention" in type(part).__name__ for part in module.modules()):
            return module.config._attn_implementation
    return "own" if any("Attention" in type(module).__name__ for module in model.modules()) else None


def refuse_ignored_attention(attention: str, run_eager: Callable[[], Any]) -> None:
    """A switch may do nothing, and say nothing. The operators that run tell."""
    if attention == "auto":
        return
    with torch.autograd.profiler.profile() as profile:
        run_eager()
    uses_sdpa = any("scaled_dot_product" in event.name for event in profile.function_events)
    if uses_sdpa == (attention == "eager"):
        does = "calls {} all the same" if uses_sdpa else "calls no {}"
        what = does.format("scaled_dot_product_attention")
        raise CellError("skipped", f"attention={attention} means nothing here: the model {what}")


def largest_parts(model: nn.Module, run: Callable[[], Any]) -> list[str]:
    """The outermost submodules that a graph could stand in for: only tensors go in and out, always in one shape."""
    calls: dict[nn.Module, set[Any]] = {}

    def note(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        values = (*args, *kwargs.values(), output)
        is_plain = not any(map(is_object, values)) and not any(is_opaque(leaf) for _, leaf in leaves(values))
        calls.setdefault(module, set()).add(is_plain and tuple(tensor.shape for tensor in tensors(values[:-1])))

    def size(module: nn.Module) -> int:
        return sum(weight.numel() for weight in module.parameters())

    parts = {
        name: part for name, part in model.named_modules() if name and not isinstance(part, torch.jit.ScriptModule)
    }
    with contextlib.ExitStack() as hooks:
        for part in parts.values():
            hooks.enter_context(part.register_forward_hook(note, with_kwargs=True))
        run()
    plain = [name for name, part in parts.items() if len(calls.get(part, ())) == 1 and all(calls[part])]
    large = [name for name in outermost(plain) if size(parts[name]) > SMALLEST_SHARE * size(model)]
    return sorted(large, key=lambda name: -size(parts[name]))[:MOST_PARTS]
