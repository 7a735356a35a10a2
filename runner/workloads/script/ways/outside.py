"""Finding the models of an unchanged script, and applying the settings to them."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from runner.ways.submodules import call_as, called_as, names_matching, outermost
from runner.ways.way import Call, Example, Setting, converting
from runner.workloads.script.ways.patching import wrap

STEPS_OF_LOOKING = 8  # how long to look for more models, while an optimizer has not stepped or there is none


def is_being_captured() -> bool:
    return torch.compiler.is_compiling() or torch._C._is_tracing()


class Outside:
    """A model is an outermost module that is called, and whose weights an optimizer holds, if there is one yet.

    Each model gets the `settings`. The `runtime` and the `lossy` ones go to its submodules in `apply_to`, if given.
    """

    def __init__(
        self,
        *settings: Setting,
        runtime: Any = None,
        lossy: Sequence[Setting] = (),
        apply_to: Sequence[str] = (),
        which_model: str | None = None,
    ) -> None:
        self.settings, self.runtime, self.lossy = settings, runtime, lossy
        self.apply_to, self.which_model = apply_to, which_model
        self.models: list[nn.Module] = []
        self.optimizers: list[Any] = []
        self._look: Any = None
        self._stepped: list[int] = []
        self._calls = 0

    def apply(self) -> None:
        for setting in self.settings:
            setting.in_process()
        wrap(torch.optim.Optimizer, "__init__", self._note_optimizer)
        register_optimizer_step_post_hook(self._note_step)
        os.register_at_fork(after_in_child=self.stop_looking)  # a loader's workers call transforms
        self._start_looking()

    def adopt(self, model: nn.Module) -> None:
        """Apply the ways to a model, just before its first call."""
        for setting in self.settings:
            setting.set_flags(contextlib.ExitStack())  # only now, after the script has set its own
            setting.on_model(model)
        for part in self.parts_of(model):
            call = called_as(part)
            if self.runtime:
                call = self.runtime.prepare(call, Example((), {}, trains=True))
            for setting in self.lossy:
                call = setting.around(call)
            call_as(part, call)
        for setting in self.settings:
            call_as(model, converting(called_as(model), setting.convert))
        self.models.append(model)

    def parts_of(self, model: nn.Module) -> list[nn.Module]:
        if not self.apply_to:
            return [model]
        names = dict.fromkeys(name for pattern in self.apply_to for name in names_matching(model, pattern))
        return [model.get_submodule(name) for name in outermost(list(names))]

    def stop_looking(self) -> None:
        if self._look and nn.Module.__call__ is self._look:
            nn.Module.__call__ = self._plain_call  # type: ignore[method-assign]
        self._look = None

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
                self.meet(module)
                return plain(module, *args, **kwargs)
            finally:
                modules.__call__ = look if self._look is look else plain

        modules.__call__ = self._look = look

    def meet(self, called: nn.Module) -> None:
        """Look at an outermost module that is about to be called."""
        if self.which_model:
            found = [one for one in called.modules() if type(one).__name__ == self.which_model]
        else:
            found = [called] if self._is_trained(called) else []
        known = {id(one) for model in self.models for one in model.modules()}
        for module in found:
            if id(module) not in known and list(module.parameters()):
                self.adopt(module)
        if any(module is model for module in found for model in self.models):
            self._calls += 1
        if not self.optimizers and self._calls > STEPS_OF_LOOKING * len(self.models):
            self.stop_looking()

    def _is_trained(self, module: nn.Module) -> bool:
        """Whether an optimizer holds any of the module's weights. Until there is one, every module counts."""
        trained = {id(one) for own in self.optimizers for group in own.param_groups for one in group["params"]}
        return not trained or any(id(weight) in trained for weight in module.parameters())

    def _note_optimizer(self, plain: Call, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        plain(optimizer, *args, **kwargs)
        self.optimizers.append(optimizer)
        self._stepped = []
        self._start_looking()

    def _note_step(self, optimizer: Any, *_: Any) -> None:
        if self._look:
            self._stepped.append(id(optimizer))
            have_all_stepped = set(map(id, self.optimizers)) <= set(self._stepped)
            if have_all_stepped or len(self._stepped) >= STEPS_OF_LOOKING:
                self.stop_looking()
