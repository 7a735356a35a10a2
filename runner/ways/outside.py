"""Speeding up an unchanged script, by patching torch's classes to reach its model, optimizer and loaders."""

import functools
import inspect
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader

from .structures import converted
from .submodules import names_matching, outermost
from .tf32 import has_tf32, set_cudnn_tf32, set_matmul_tf32
from .way import Call

STEPS_OF_LOOKING = 8  # how long to look for more models, while an optimizer has not stepped or there is none


def wrap(owner: Any, name: str, wrapper: Call) -> None:
    """Replace a function by `wrapper`, which gets the old one before its arguments."""
    old = getattr(owner, name)
    setattr(owner, name, functools.wraps(old)(lambda *args, **kwargs: wrapper(old, *args, **kwargs)))


def is_being_captured() -> bool:
    return torch.compiler.is_compiling() or torch._C._is_tracing()


class Outside:
    """Finds a script's models and applies the settings to them.

    A model is an outermost module that is called, and whose weights an optimizer holds, if there is one yet.
    """

    def __init__(
        self,
        compile: dict[str, Any] | None = None,
        autocast: str | None = None,
        apply_to: Sequence[str] = (),
        channels_last: bool = False,
        tf32: bool | None = None,
        cudnn_benchmark: bool | None = None,
        threads: int | None = None,
        fused: bool = False,
        workers: int | None = None,
        which_model: str | None = None,
    ) -> None:
        self.compile, self.autocast, self.apply_to, self.channels_last = compile, autocast, apply_to, channels_last
        self.tf32, self.cudnn_benchmark, self.threads = tf32, cudnn_benchmark, threads
        self.fused, self.workers, self.which_model = fused, workers, which_model
        self.models: list[nn.Module] = []
        self.parts: list[nn.Module] = []  # the modules that are compiled or under autocast
        self.optimizers: list[Any] = []
        self.own: set[str] = set()  # the settings that the script has made by itself
        self.around: Any = lambda model, call: call
        self._look: Any = None
        self._stepped: list[int] = []
        self._calls = 0

    def apply(self) -> None:
        wrap(torch.optim.Optimizer, "__init__", self._make_optimizer)
        register_optimizer_step_post_hook(self._note_step)
        os.register_at_fork(after_in_child=self._stop_looking)  # a loader's workers call transforms
        wrap(torch.autocast, "__init__", self._note_autocast)
        if self.workers is not None:
            wrap(DataLoader, "__iter__", self._iterate)
        if self.threads:
            torch.set_num_threads(self.threads)
        self._flags = cuda_flags()
        self._start_looking()

    def _start_looking(self) -> None:
        if self._look:
            return
        modules: Any = nn.Module
        plain = self._plain_call = modules.__call__

        def look(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if self._look is not look or is_being_captured():
                return plain(module, *args, **kwargs)
            modules.__call__ = plain  # hides this hook from submodules and from compilers
            try:
                self._meet(module)
                return plain(module, *args, **kwargs)
            finally:
                modules.__call__ = look if self._look is look else plain

        modules.__call__ = self._look = look

    def _stop_looking(self) -> None:
        if self._look and nn.Module.__call__ is self._look:
            nn.Module.__call__ = self._plain_call  # type: ignore[method-assign]
        self._look = None

    def _meet(self, called: nn.Module) -> None:
        named = [one for one in called.modules() if type(one).__name__ == self.which_model]
        known = {id(one) for model in self.models for one in model.modules()}
        trained = {id(one) for own in self.optimizers for group in own.param_groups for one in group["params"]}
        for module in named if self.which_model else [called]:
            weights = {id(one) for one in module.parameters()}
            if id(module) not in known and (weights & trained if trained and not named else weights):
                self._adopt(module)
        self._calls += any(one is called for one in self.models) or bool(named)
        if not self.optimizers and self._calls > STEPS_OF_LOOKING * len(self.models):
            self._stop_looking()

    def _adopt(self, model: nn.Module) -> None:
        if not self.models:
            self._set_flags()
        self.models.append(model)
        if any(one._compiled_call_impl or hasattr(one, "_orig_mod") for one in model.modules()):
            self.own.add("compile")
        for part in self._parts_of(model) if self.compile is not None or self.autocast else ():
            self.parts.append(part)
            call = called_as(part)
            if self.compile is not None and "compile" not in self.own:
                call = torch.compile(call, **self.compile)
            call_as(part, under_autocast(part, call, self.autocast) if self.autocast else call)
        images = [one for one in model.parameters() if one.dim() == 4 and one.shape[1] > 1 and one.shape[2] > 1]
        if images and not any(one.is_contiguous() for one in images):
            self.own.add("channels_last")
        if self.channels_last and any(one.dim() == 4 for one in model.parameters()):
            model.to(memory_format=torch.channels_last)
            call_as(model, with_channels_last(called_as(model)))
        call_as(model, self.around(model, called_as(model)))

    def _parts_of(self, model: nn.Module) -> list[nn.Module]:
        names = dict.fromkeys(name for pattern in self.apply_to for name in names_matching(model, pattern))
        return [model.get_submodule(name) for name in outermost(list(names))] if self.apply_to else [model]

    def _set_flags(self) -> None:
        """Set the CUDA flags. This waits for the first model's call, so that the script has set its own by then."""
        self.own |= {name for name, value in cuda_flags().items() if value != self._flags[name]}
        if self.tf32 is not None:
            set_matmul_tf32(self.tf32)
            set_cudnn_tf32(self.tf32)
        if self.cudnn_benchmark is not None:
            torch.backends.cudnn.benchmark = self.cudnn_benchmark

    def _make_optimizer(self, plain: Call, optimizer: Any, params: Any, defaults: dict[str, Any]) -> None:
        if defaults.get("fused"):
            self.own.add("fused")
        elif self.fused and "fused" in defaults:
            defaults = defaults | {"fused": True, "foreach": None}
        elif self.fused:
            warnings.warn(f"{type(optimizer).__name__} has no fused form.", stacklevel=1)
        plain(optimizer, params, defaults)
        self.optimizers.append(optimizer)
        self._stepped = []
        self._start_looking()

    def _note_step(self, optimizer: Any, *_: Any) -> None:
        if self._look:
            self._stepped.append(id(optimizer))
            if set(map(id, self.optimizers)) <= set(self._stepped) or len(self._stepped) >= STEPS_OF_LOOKING:
                self._stop_looking()

    def _note_autocast(self, plain: Call, *args: Any, **kwargs: Any) -> None:
        plain(*args, **kwargs)
        if self._look:
            caller = sys._getframe(2).f_globals  # past `wrap`
            is_scripts = caller is not globals() and not caller.get("__name__", "").startswith(("torch._", "torch.fx"))
            if is_scripts and inspect.signature(plain).bind(*args, **kwargs).arguments.get("enabled", True):
                self.own.add("autocast")

    def _iterate(self, plain: Call, loader: Any) -> Any:
        ahead = (loader.prefetch_factor or 2) if self.workers else None
        stay = bool(self.workers and loader.persistent_workers)
        vars(loader).update(num_workers=self.workers, prefetch_factor=ahead, persistent_workers=stay)
        return plain(loader)


def cuda_flags() -> dict[str, Any]:
    return {"tf32": (has_tf32("matmul"), has_tf32("conv")), "cudnn_benchmark": torch.backends.cudnn.benchmark}


def called_as(module: nn.Module) -> Call:
    return module._compiled_call_impl or module._call_impl


def call_as(module: nn.Module, call: Call) -> None:
    """Make the module run `call`, as `module.compile()` does. Weight names, copies and checkpoints are unaffected."""
    vars(module)["_compiled_call_impl"] = call


def under_autocast(module: nn.Module, call: Call, dtype: str) -> Call:
    """Wrap `call` in autocast. Outputs are cast back to float32, since the loss is computed outside."""
    device = next((one.device.type for one in module.parameters()), "cuda" if torch.cuda.is_available() else "cpu")
    half = getattr(torch, dtype)

    def autocasting(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast(device, half):
            output = call(*args, **kwargs)
        return converted(lambda tensor: tensor.float() if tensor.dtype == half else tensor, output)

    return autocasting


def with_channels_last(call: Call) -> Call:
    def laid_out(tensor: Any) -> Any:
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor

    return lambda *args, **kwargs: call(*converted(laid_out, args), **converted(laid_out, kwargs))
