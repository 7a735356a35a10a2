"""Noticing the settings that a script makes by itself. Making one of them again would compare a cell with itself."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader

from runner.ways.tf32 import has_tf32
from runner.workloads.script.ways.outside import Outside
from runner.workloads.script.ways.patching import wrap


class OwnSettings:
    def __init__(self, ways: Outside, is_early: Callable[[], bool]) -> None:
        """Call this after the ways were applied, so that it sees the script's arguments before they do."""
        self.names: set[str] = set()
        self.autocast_dtype: str | None = None
        self._ways, self._is_early, self._flags = ways, is_early, _cuda_flags()
        wrap(torch.autocast, "__init__", self._note_autocast)
        wrap(torch.optim.Optimizer, "__init__", self._note_optimizer)
        wrap(DataLoader, "__init__", self._note_loader)

    def note_model(self, model: nn.Module) -> None:
        """Look at a model before the ways get it. By the first one's call, the script has set its flags."""
        if not self._ways.models:
            self.names |= {name for name, value in _cuda_flags().items() if value != self._flags[name]}
        if any(module._compiled_call_impl or hasattr(module, "_orig_mod") for module in model.modules()):
            self.names.add("compile")
        weights = [one for one in model.parameters() if not is_lazy(one)]
        kernels = [one for one in weights if one.dim() == 4 and one.shape[1] > 1 and one.shape[2] > 1]
        if kernels and not any(kernel.is_contiguous() for kernel in kernels):
            self.names.add("channels_last")

    def _note_optimizer(self, plain: Callable[..., Any], optimizer: Any, params: Any, defaults: dict[str, Any]) -> None:
        if defaults.get("fused"):
            self.names.add("fused")
        plain(optimizer, params, defaults)

    def _note_loader(self, plain: Callable[..., Any], loader: DataLoader[Any], *args: Any, **kwargs: Any) -> None:
        plain(loader, *args, **kwargs)
        if loader.persistent_workers:
            self.names.add("persistent")

    def _note_autocast(self, plain: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        plain(*args, **kwargs)
        if torch.compiler.is_compiling() or not self._is_early():
            return
        caller = sys._getframe(2).f_globals  # past `wrap`
        is_ours = caller is type(self._ways).apply.__globals__
        is_a_compilers = caller.get("__name__", "").startswith(("torch._", "torch.fx"))
        is_entered_again = torch._C._current_graph_task_id() != -1  # in backward, as checkpointing does
        is_enabled = inspect.signature(plain).bind(*args, **kwargs).arguments.get("enabled", True)
        if is_enabled and not (is_ours or is_a_compilers or is_entered_again):
            self.names.add("autocast")
            self.autocast_dtype = str(args[0].fast_dtype).removeprefix("torch.")


def _cuda_flags() -> dict[str, Any]:
    return {"tf32": (has_tf32("matmul"), has_tf32("conv")), "cudnn_benchmark": torch.backends.cudnn.benchmark}
