"""`attention`: the switches that transformers and timm give their models."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from runner.records.errors import CellError


def choose(model: nn.Module, attention: str) -> None:
    if attention == "auto":
        return
    if attention == "eager" and not _switches(model):
        raise CellError("skipped", "attention=eager means nothing here: the model has no such switch; try math")
    for module in _switches(model):
        if hasattr(module, "fused_attn"):
            module.fused_attn = attention != "eager"
            continue
        try:
            module.set_attn_implementation("eager" if attention == "eager" else "sdpa")
        except ValueError as error:
            raise CellError("unsupported", f"{type(module).__name__} has no attention={attention}") from error


def in_use(model: nn.Module) -> str | None:
    for module in _switches(model):
        if hasattr(module, "fused_attn"):
            return "sdpa" if module.fused_attn else "eager"
        if any("Attention" in type(part).__name__ for part in module.modules()):
            return module.config._attn_implementation
    return "own" if any("Attention" in type(module).__name__ for module in model.modules()) else None


def refuse_if_ignored(attention: str, run_eager: Callable[[], Any]) -> None:
    """A switch may do nothing, and say nothing. The operators that run tell."""
    if attention == "auto":
        return
    with torch.autograd.profiler.profile() as profile:
        run_eager()
    uses_sdpa = any("scaled_dot_product" in event.name for event in profile.function_events)
    if uses_sdpa == (attention == "eager"):
        does = (
            "calls scaled_dot_product_attention all the same" if uses_sdpa else "calls no scaled_dot_product_attention"
        )
        raise CellError("skipped", f"attention={attention} means nothing here: the model {does}")


def _switches(model: nn.Module) -> list[Any]:
    return [one for one in model.modules() if hasattr(one, "set_attn_implementation") or "fused_attn" in vars(one)]
