"""What trace, script and freeze share."""

import io
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..guard import Guarded
from ..way import FACTS, Refusal


class TorchScript(Guarded):
    file = "model.pt"
    copies_weights = False

    def __init__(self, reload: bool = False) -> None:
        self.reload = reload

    def finished(self, module: Any) -> Any:
        if not self.reload:
            return module
        archive = io.BytesIO()
        jit("save")(module, archive)
        archive.seek(0)
        return jit("load")(archive)

    def save(self, made: Any, file: Path) -> None:
        jit("save")(made, file)
        libraries = {name.partition("::")[0] for name in torch.jit.export_opnames(made)}
        FACTS["operators_from"] = sorted(libraries & sys.modules.keys())  # such as torchvision

    def load(self, file: Path) -> Any:
        return jit("load")(file)


def _keep_builtins_alive() -> None:
    """Keep a reference to each function that is registered as a TorchScript builtin.

    TorchScript knows its builtins by `id`, and importing Inductor frees two of them. Whatever took their place in
    memory would be refused as a builtin, so that a model could be scripted in one process and not in the next.
    """
    table: Any = getattr(getattr(torch, "jit", None), "_builtins", None)
    if register := getattr(table, "_register_builtin", None):
        kept: list[Any] = []

        def register_and_keep(function: Any, name: str) -> None:
            kept.append(function)
            register(function, name)

        table._register_builtin = register_and_keep


_keep_builtins_alive()  # here, since a template imports this file before Inductor


def jit(name: str) -> Callable[..., Any]:
    """Return `torch.jit.NAME`. Raise if this torch has dropped it, or if it is off and would return the model as is."""
    if not hasattr(getattr(torch, "jit", None), name):
        raise Refusal(f"torch {torch.__version__} has no torch.jit.{name}")
    if not getattr(getattr(torch.jit, "_state", None), "_enabled", True):
        raise Refusal(f"PYTORCH_JIT={os.environ.get('PYTORCH_JIT')} turns TorchScript off; unset it")
    return getattr(torch.jit, name)


def fusion_strategy() -> list[list[Any]]:
    """Return the current fusion strategy. torch has no getter, but its setter returns the previous value."""
    setter = jit("set_fusion_strategy")
    current = setter([("STATIC", 0)])
    setter(current)
    return [list(entry) for entry in current]


def can_fuse_on_cpu() -> bool:
    return getattr(torch._C, "_llvm_enabled", lambda: False)() and torch._C._jit_can_fuse_on_cpu()


def availability() -> str:
    try:
        jit("trace")
    except Refusal as error:
        return str(error)
    return "yes, with fusion on the CPU" if can_fuse_on_cpu() else "yes, but no fusion on the CPU (built without LLVM)"


def describe(run_forward: Callable[[], Any]) -> dict[str, Any]:
    """What the JIT made of the forward pass."""
    run_forward()
    graph = str(torch.jit.last_executed_optimized_graph())
    fused = re.findall(r"= prim::(?:TensorExpr(?:Dynamic)?|CudaFusion|Fusion|oneDNNFusion)Group", graph)
    differentiated = graph.count("= prim::DifferentiableGraph")
    return {"fused_groups": len(fused), "differentiated_graphs": differentiated, "cpu_fuser": can_fuse_on_cpu()}
