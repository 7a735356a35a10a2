"""`checkpointing=blocks`: backward computes each repeated block again, in place of keeping its activations."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ..structures import map_tensors, tensors
from ..submodules import outermost, wrap_forward
from ..way import Call, Meaningless, Refusal, Setting

SMALLEST_TABLE = 2**16  # a non-persistent buffer this large is taken for a constant, such as a mask


class Checkpointing(Setting):
    def on_model(self, model: Any) -> None:
        if not (names := repeated_blocks(model)):
            raise Meaningless("checkpointing=blocks means nothing here: no submodule with several layers is repeated")
        for name in names:
            wrap_forward(model.get_submodule(name), recomputed, "checkpointing")


def repeated_blocks(model: Any) -> list[str]:
    """Name the blocks to checkpoint: the outermost submodules with layers whose kind repeats, but not their stacks."""

    def kind(module: Any) -> Any:
        return tuple(map(type, module)) if isinstance(module, nn.Sequential) else type(module)

    def has_layers(module: Any) -> bool:
        is_list = isinstance(module, nn.ModuleList | nn.ModuleDict | torch.jit.ScriptModule)
        is_one_layer = isinstance(module, nn.MultiheadAttention) or hasattr(module, "parametrizations")
        return not (is_list or is_one_layer) and any(
            next(one.parameters(), None) is not None for one in module.children()
        )

    def is_stack(module: Any) -> bool:
        """Whether the module holds a list of repeated blocks.

        Inside a block of its own class, repeated `Sequential`s (convolution, norm, activation) do not count.
        """
        lists = (one for one in module.modules() if isinstance(one, nn.Sequential | nn.ModuleList | nn.ModuleDict))
        items = [(id(one), item) for one in lists for item in one.children() if has_layers(item)]
        is_sequence = isinstance(module, nn.Sequential)
        kinds = [(owner, kind(item)) for owner, item in items if is_sequence or not isinstance(item, nn.Sequential)]
        return len(set(kinds)) < len(kinds)

    found = {name: one for name, one in model.named_modules() if name and has_layers(one) and not is_stack(one)}
    counts = Counter(map(kind, found.values()))
    return outermost([name for name, module in found.items() if counts[kind(module)] > 1])


def recomputed(block: Any, forward: Call, /, *args: Any, **kwargs: Any) -> Any:
    """Run the block under `checkpoint`. The rerun gets copies of the containers and buffers that the first run saw."""
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    if torch.compiler.is_compiling():  # a compiled graph changes its buffers once in any case
        return checkpoint(lambda *args: forward(*args, **kwargs), *args, use_reentrant=False)
    inputs = map_tensors(lambda tensor: tensor, (args, kwargs))  # a list of features, or a cache, may grow
    slots = [(module, *item) for module in block.modules() for item in module.named_buffers(recurse=False)]
    buffers = [
        (module._buffers, key, buffer.clone())
        for module, key, buffer in slots
        if buffer.numel() < SMALLEST_TABLE or key not in module._non_persistent_buffers_set
    ]
    versions = [tensor._version for tensor in tensors(inputs)]
    first = [(args, kwargs)]

    def run(*_: Any) -> Any:
        if first:
            args, kwargs = first.pop()
            return forward(*args, **kwargs)
        args, kwargs = map_tensors(lambda tensor: tensor, inputs)
        with buffers_replaced(buffers):
            return forward(*args, **kwargs)

    output = checkpoint(run, *tensors(inputs), use_reentrant=False)  # the tensors say which devices' RNG to save
    if versions != [tensor._version for tensor in tensors(inputs)]:
        raise Refusal(
            f"{type(block).__name__} writes to its input, so it cannot be run again; turn `inplace` off there"
        )
    return output


@contextlib.contextmanager
def buffers_replaced(buffers: list[tuple[dict[str, Any], str, Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for owner, key, buffer in buffers:
            undo.callback(owner.__setitem__, key, owner[key])
            owner[key] = buffer.clone()
        yield
