"""`torch.export.export`, run as the module that it gives back."""

import importlib
import io
import itertools
from pathlib import Path
from typing import Any

from ..sizes import resized
from ..tf32 import has_tf32, set_cudnn_tf32
from ..way import Example, Refusal
from .graph import Graph

MOST_SIZES_TRIED = 1000


class Export(Graph):
    file = "model.pt2"

    def __init__(self, reload: bool = False) -> None:
        self.reload = reload

    def prepare(self, model: Any, example: Example) -> Any:
        self._program = exported(model, example)
        if not self.reload:
            return self._program.module()
        archive = io.BytesIO()
        self.save(None, archive)
        archive.seek(0)
        return self.load(archive)

    def save(self, made: Any, file: Path | io.BytesIO) -> None:
        importlib.import_module("torch").export.save(self._program, file)

    def load(self, file: Path | io.BytesIO) -> Any:
        return importlib.import_module("torch").export.load(file).module()


def exported(model: Any, example: Example) -> Any:
    import torch

    set_cudnn_tf32(has_tf32("conv"))  # exporting reads the old flag
    inputs, free = example.tensors, example.free_axes
    for index, axis in ((index, axis) for index, axes in enumerate(free) for axis in axes):
        if inputs[index].shape[axis] == 1:  # export would take a size of 1 as fixed
            inputs[index] = resized(inputs[index].detach(), axis, 2).requires_grad_(inputs[index].requires_grad)
    dynamic_shapes = (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) or None for axes in free),)
    program = torch.export.export(
        model, tuple(inputs), dynamic_shapes=dynamic_shapes if any(free) else None, strict=False
    )
    if any(free):
        refuse_fixed_sizes(program, inputs, free)
    return program


def refuse_fixed_sizes(program: Any, inputs: list[Any], free: list[dict[int, Any]]) -> None:
    """Raise if the exported graph is not valid for all the sizes that may occur.

    Export follows the example through each `if` on a size and notes the condition, which other runtimes drop.
    """
    values = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    places = [
        (size, values[n].shape[axis], inputs[n].shape[axis])
        for n, axes in enumerate(free)
        for axis, size in axes.items()
    ]
    symbols = {symbol.node._expr: (size, given) for size, symbol, given in places if not isinstance(symbol, int)}
    conditions = {guard.expr for guard in values[0].fake_mode.shape_env.guards}
    sizes = list({id(size): size for size, _ in symbols.values()}.values())
    # A condition may be on a product of sizes, so each is tried beside the others' example, least and most.
    for size, end in itertools.product(sizes, (None, 0, 1) if len(sizes) > 1 else (None,)):
        least, most, ((path, axis), *_) = size
        others = {symbol: given if end is None else max(2, own[end]) for symbol, (own, given) in symbols.items()}
        for count in (*range(max(2, least), min(most, least + MOST_SIZES_TRIED)), most):
            at = others | {symbol: count for symbol, (own, _) in symbols.items() if own is size}
            if any(one.xreplace(at) == False for one in conditions):  # noqa: E712  the result may still be symbolic
                beside = "" if end is None else f" and the other sizes are at their {('least', 'most')[end]}"
                where = f"where dimension {axis} of `{path}` is {count}{beside}"
                raise Refusal(f"the model takes another path {where}, and an exported graph has only one")


def preload() -> None:
    importlib.import_module("torch._inductor.compile_fx")  # or export would import it while being timed
