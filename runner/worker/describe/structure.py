"""What the model is made of, as far as that tells which ways can matter to it."""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch import nn

from runner.records.errors import CellError
from runner.records.setup import Setup, as_list
from runner.ways.settings.attention import attention_switches
from runner.ways.settings.checkpointing import repeated_blocks
from runner.ways.settings.keep_float import callable_parts
from runner.ways.structures import is_object, is_opaque, leaves, tensors
from runner.ways.submodules import names_matching, outermost
from runner.worker import main_thread

MOST_PARTS, SMALLEST_SHARE = 2, 0.1  # of the weights


def attention_in_use(model: nn.Module) -> str | None:
    for module in attention_switches(model):
        if hasattr(module, "fused_attn"):
            return "sdpa" if module.fused_attn else "eager"
        if any("Attention" in type(part).__name__ for part in module.modules()):
            return module.config._attn_implementation
    return "own" if any("Attention" in type(module).__name__ for module in model.modules()) else None


def refuse_ignored_attention(attention: str, run_eager: Callable[[], Any]) -> None:
    """Skip the cell if the profiled operators do not match `attention`. A model may ignore the switch silently."""
    if attention == "auto":
        return
    with main_thread.entered(torch.autograd.profiler.profile()) as profile:
        run_eager()
    uses_sdpa = any("scaled_dot_product" in event.name for event in profile.function_events)
    if uses_sdpa == (attention == "eager"):
        does = "calls {} all the same" if uses_sdpa else "calls no {}"
        what = does.format("scaled_dot_product_attention")
        raise CellError("skipped", f"attention={attention} means nothing here: the model {what}")


def refuse_ignored_keep_float(setup: Setup, model: nn.Module, run_eager: Callable[[], Any]) -> None:
    """Skip the cell if a `keep_float` module is never called, since a cast or autocast spares it only in its call.

    Quantizing needs no such check, as it goes by the weights.
    """
    if not setup.lossy_axes.keys() & {"precision", "dtype"}:
        return
    for pattern in as_list(setup.keep_float):
        parts = [part for name in names_matching(model, pattern) for part in callable_parts(model.get_submodule(name))]
        if not _called(dict(enumerate(parts)), run_eager):
            raise CellError("skipped", f"keep_float={pattern} is never called as a module; name the one that uses it")


def blocks_in_use(setup: Setup, model: nn.Module, run_eager: Callable[[], Any]) -> list[str]:
    """Return the names of the blocks that checkpointing applies to, or would apply to if it were on."""
    names = repeated_blocks(model)
    if setup.checkpointing == "none":
        return names
    if not (called := _called({name: model.get_submodule(name) for name in names}, run_eager)):
        raise CellError("skipped", f"checkpointing=blocks means nothing here: the model never calls {names[0]}.forward")
    return called


def _called(modules: dict[Any, nn.Module], run: Callable[[], Any]) -> list[Any]:
    """Return the keys of the modules whose `forward` is called during `run`."""
    with contextlib.ExitStack() as undo:
        spies = {key: mock.patch.object(one, "forward", wraps=one.forward) for key, one in modules.items()}
        started = {key: undo.enter_context(spy) for key, spy in spies.items()}
        run()
    return [key for key, spy in started.items() if spy.called]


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
