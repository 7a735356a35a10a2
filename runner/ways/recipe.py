"""One runtime and some settings, applied to a model."""

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .aliases import as_function, as_module, calling, with_forward
from .guard import fallback, minding_gradients, refuse_call
from .structures import tensors
from .watching import count_own_hooks
from .way import Call, Convert, Example, Program, Runtime, Setting


class Recipe:
    def __init__(
        self,
        runtime: Runtime,
        *settings: Setting,
        method: str | None = None,  # what runs in the place of `forward`
        replaces: Sequence[str] = ("__call__", "forward"),  # methods to replace; if none, `fast` is a function
        gradients: bool = False,  # whether gradients are on when the model is called
        trains: bool = False,
        sizes: Sequence[Any] = (),  # dimensions that may change: the least, the most, and where
        is_strict: bool = True,
        hooks: int = 0,  # that the model had of its own when it was checked
    ) -> None:
        self.runtime, self.settings, self.method, self.replaces = runtime, settings, method, replaces
        self.gradients, self.trains, self.sizes, self.is_strict = gradients, trains, sizes, is_strict
        self.hooks = hooks
        steps = [setting.convert for setting in settings if setting.convert]
        self.convert: Convert = functools.reduce(lambda f, g: lambda x: g(f(x)), steps) if steps else None

    def prepare(self, model: Any, args: Any, kwargs: Any, calibration: Sequence[Any] = ()) -> Any:
        import torch

        example = Example(args, kwargs, self.trains, self.sizes)
        example.calibration = lambda: [tensors(call) for call in calibration]
        self.set_up()
        model = as_module(model)
        self.refuse_added_hooks(model)
        self.place(model)
        with torch.set_grad_enabled(self.gradients):
            return self.fast(self.build(model, example), model)

    def refuse_added_hooks(self, model: Any) -> None:
        if self.runtime.is_guarded and count_own_hooks(model) > self.hooks:
            raise ValueError("The model has forward hooks that this way would not call. Remove them, or use the model.")

    def set_up(self, undo: contextlib.ExitStack | None = None) -> None:
        for setting in self.settings:
            setting.in_process()
            setting.set_flags(undo or contextlib.ExitStack())

    def place(self, model: Any) -> None:
        for setting in self.settings:
            setting.on_model(model)

    def build(self, model: Any, example: Example) -> Program:
        program = self.capture(model, example)
        if self.runtime.runs_from_file:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                self.save(program, Path(folder))
                program.made = self.runtime.load(Path(folder, str(self.runtime.file)))
        return program

    def capture(self, model: Any, example: Example) -> Program:
        for setting in self.settings:
            self._as_called(setting.transform, model)
        target = with_forward(model, self.method)
        return self._as_called(self.runtime.capture, target, example, self.convert, self.is_strict)

    def save(self, program: Program, folder: Path) -> None:
        self._as_called(self.runtime.save, program.made, folder / str(self.runtime.file))

    def restore(self, folder: Path, takes: Any, layout: Any) -> Program:
        made = self.runtime.load(folder / str(self.runtime.file))
        return Program(made, takes, layout, weights="copied" if self.is_strict else None)

    def fast(self, program: Program, model: Any) -> Any:
        """Return the callable that replaces the model. If `model` is given, the result has its other methods too."""
        if model is None:
            call = self.runtime.call(program, None, self.convert)
            return as_function(
                self._wrapped(call, refuse_call) if "torch" in self.runtime.requires else call, self.method
            )
        target = with_forward(model, self.method)
        call = self._wrapped(self.runtime.call(program, target, self.convert), fallback(target, self.convert))
        return calling(model, self.replaces, call) if self.replaces else as_function(call, self.method, model)

    def entry(self, fast: Any) -> Call:
        """The method of `fast` that runs the program."""
        return getattr(fast, self.replaces[0], fast) if self.replaces else fast

    def around(self, call: Call) -> Call:
        return functools.reduce(lambda inner, setting: setting.around(inner), self.settings, call)

    def _wrapped(self, call: Call, instead: Call) -> Call:
        drops_gradients = any(one.drops_gradients for one in self.settings) and "generate" not in self.replaces
        return minding_gradients(self.around(call), instead) if drops_gradients else self.around(call)

    def _as_called(self, function: Call, *args: Any) -> Any:
        """Run `function` under a call's grad mode and autocast.

        Inference mode and autocast's cache are off, since the tensors that they make could not be kept.
        """
        import torch

        def run() -> Any:
            has_gradients = torch.is_grad_enabled()
            with contextlib.ExitStack() as stack, torch.inference_mode(False), torch.set_grad_enabled(has_gradients):
                stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
                torch.set_autocast_cache_enabled(False)
                return function(*args)

        return self.around(run)()
