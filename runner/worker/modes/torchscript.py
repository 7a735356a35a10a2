"""What trace, script and freeze share."""

import io
import os
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from runner.records.errors import CellError


def _keep_builtins_alive() -> None:
    """TorchScript knows its builtins by `id`, and importing Inductor frees two of them. Whatever took their place in
    memory would be refused as a builtin, so that a model could be scripted in one process and not in the next."""
    table: Any = getattr(getattr(torch, "jit", None), "_builtins", None)
    if register := getattr(table, "_register_builtin", None):
        kept: list[Any] = []

        def register_and_keep(function: Any, name: str) -> None:
            kept.append(function)
            register(function, name)

        table._register_builtin = register_and_keep


_keep_builtins_alive()  # here, since a template imports this file before Inductor


def require(name: str) -> Callable[..., Any]:
    """`torch.jit.NAME`, unless this torch has dropped it or would silently hand the model back."""
    if not hasattr(getattr(torch, "jit", None), name):
        raise CellError("unsupported", f"torch {torch.__version__} has no torch.jit.{name}")
    if not getattr(getattr(torch.jit, "_state", None), "_enabled", True):
        raise CellError("unsupported", f"PYTORCH_JIT={os.environ.get('PYTORCH_JIT')} turns TorchScript off; unset it")
    return getattr(torch.jit, name)


def set_bailout_depth(depth: int | str) -> None:
    if depth != "default":
        require("set_fusion_strategy")([("STATIC", depth)])


def fusion_strategy() -> list[list[Any]]:
    """The setting in force. torch has no getter, but its setter returns the one before."""
    setter = require("set_fusion_strategy")
    current = setter([("STATIC", 0)])
    setter(current)
    return [list(entry) for entry in current]


def trace(module: nn.Module, inputs: tuple[torch.Tensor, ...]) -> nn.Module:
    if hasattr(torch._C, "_jit_set_autocast_mode"):
        torch._C._jit_set_autocast_mode(False)  # a trace records autocast's casts; the JIT must not add its own
    # torch's own check would call the traced model and hide its warm-up.
    return require("trace")(module, inputs, check_trace=False)


def reloaded(module: nn.Module) -> nn.Module:
    archive = io.BytesIO()
    require("save")(module, archive)
    archive.seek(0)
    return require("load")(archive)


def can_fuse_on_cpu() -> bool:
    return getattr(torch._C, "_llvm_enabled", lambda: False)() and torch._C._jit_can_fuse_on_cpu()


def availability() -> str:
    try:
        require("trace")
    except CellError as error:
        return error.reason
    return "yes, with fusion on the CPU" if can_fuse_on_cpu() else "yes, but no fusion on the CPU (built without LLVM)"


def describe(run_forward: Callable[[], Any]) -> dict[str, Any]:
    """What the JIT made of the forward pass."""
    run_forward()
    graph = str(torch.jit.last_executed_optimized_graph())
    fused = re.findall(r"= prim::(?:TensorExpr(?:Dynamic)?|CudaFusion|Fusion|oneDNNFusion)Group", graph)
    differentiated = graph.count("= prim::DifferentiableGraph")
    return {"fused_groups": len(fused), "differentiated_graphs": differentiated, "cpu_fuser": can_fuse_on_cpu()}
