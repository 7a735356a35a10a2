"""Building the callable that replaces the model. A program that can be saved is built once per cell, then loaded."""

import contextlib
import functools
import gc
import importlib.util
import json
import os
import shutil
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import CellError
from runner.records.protocol import BUILT_FOLDER
from runner.records.setup import Setup
from runner.ways.loading import weights_digest
from runner.ways.settings import attention, quantize
from runner.worker import error_kinds, stages
from runner.worker.recipe import hook
from runner.worker.shared_graph import as_notes, can_share, exported_once
from runner.worker.tasks.task import Task
from runner.worker.timing.clock import Clock

NOTES = "notes.json"


def refuse_impossible(setup: Setup, device: torch.device) -> None:
    mode = setup.mode
    for key in (key for key in ("tf32", "cudnn_benchmark", "quantize") if key in setup.non_default_axes):
        if device.type != "cuda" and key != "quantize":
            raise CellError("skipped", f"{key} means nothing off CUDA")
        if mode.traits.own_kernels and key not in mode.traits.applies:
            raise CellError("skipped", f"{key} means nothing for mode={mode.name}, which has its own runtime")
    if device.type == "mps" and setup.precision != "float32":
        with torch.autocast("mps", getattr(torch, setup.precision)):  # where it cannot, it only warns
            if not torch.is_autocast_enabled("mps"):
                raise CellError("unsupported", f"this Mac cannot autocast to {setup.precision}; try float16")
    if setup.attention in attention.KERNELS and mode.traits.own_kernels:
        raise CellError("skipped", f"torch's attention kernels mean nothing for mode={mode.name}")
    if setup.keep_float and mode.traits.own_kernels and "precision" in setup.lossy_axes.keys() & mode.traits.applies:
        raise CellError("skipped", f"mode={mode.name} has one precision for its whole graph; name the rest in apply_to")
    if setup.checkpointing != "none" and mode.built_in and not mode.traits.in_place:
        raise CellError("skipped", f"mode={mode.name} would drop checkpointing; eager and compile keep it")
    extra, packages = ("quantize", ["torchao"]) if setup.quantizes_by_torchao else (mode.code, mode.traits.packages)
    if not all(map(importlib.util.find_spec, packages)):
        raise CellError("unsupported", f"it needs the extra `{extra}`: pip install {' '.join(packages)}")


class Preparation:
    def __init__(self, task: Task, clock: Clock) -> None:
        self._task, self._clock, self._facts = task, clock, task.ways.FACTS
        self.folder = Path(os.environ[BUILT_FOLDER], "saved")
        self.is_loaded = self.has_captured = False

    def run(self) -> int:
        """Build or load the program, and give it to the task. Returns the time taken, in nanoseconds."""
        task, setup = self._task, self._task.setup
        if setup.quantize != "none" and task.is_in_training_mode():
            raise CellError("skipped", "quantize means nothing in training: whole numbers have no gradients")
        hook(setup.mode, "preload")()
        with contextlib.ExitStack() as undo:  # flags hold only while the cell runs, as references run here too
            task.recipe.set_up(undo)
        if setup.quantizes_by_torchao:
            quantize.preload()
        model, example, runtime = task.for_mode(), task.model_call(), task.recipe.runtime
        if not setup.mode.is_eager:
            stages.announce(self._activity())
        gc.collect()  # or the garbage of building would be collected on the clock
        with task.preparing():
            self._start = self._clock.read()
            saves = runtime.runs_from_file or (setup.as_shipped and runtime.file and not example.trains)
            self.program = self._saved(model, example) if saves else self._captured(model, example)
            fast = task.recipe.fast(self.program, model if task.needs_model or not self.is_loaded else None)
            elapsed = self._clock.read() - self._start
        task.adopt(fast, self.program.made, replaces_weights=self.is_loaded and setup.as_shipped)
        return elapsed

    def _activity(self) -> str:
        if (self.folder / NOTES).exists():
            return "loading the saved model"
        mode = self._task.setup.mode
        if mode.uses_inductor:
            return "compiling"
        if mode.traits.own_loop:
            return "converting"
        return "exporting" if mode.compiles or mode.traits.own_kernels else "preparing the mode"

    @contextlib.contextmanager
    def first_calls(self) -> Iterator[None]:
        """Wrap the first calls, which build the parts that `apply_to` names. Refuse a part that is never called."""
        with self._noting_warnings() if self._task.setup.apply_to else contextlib.nullcontext():
            yield
        for pattern in sorted(self._facts.get("uncalled", ())):
            hint = f"name what is, as with '{pattern}.*' for the items of a list"
            raise CellError("unsupported", f"apply_to={pattern} is never called as a module; {hint}")

    @contextlib.contextmanager
    def _noting_warnings(self) -> Iterator[None]:
        def note(message: Any, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
            if category is torch.jit.TracerWarning and Path(filename).is_relative_to(error_kinds.TORCH_FOLDER):
                caller = error_kinds.caller_of_torch(sys._getframe(2))  # past the warnings module
                add("frozen_in_torch", [caller.f_code.co_filename, caller.f_lineno])
            elif category is torch.jit.TracerWarning:
                add("frozen", [filename, lineno])
            elif category in (FutureWarning, DeprecationWarning):
                add("deprecations", str(message))
            texts[warnings.formatwarning(message, category, filename, lineno)] = None

        def add(kind: str, fact: Any) -> None:
            if fact not in self._facts.setdefault(kind, []):
                self._facts[kind].append(fact)

        texts: dict[str, None] = {}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("default")
                warnings.simplefilter("always", torch.jit.TracerWarning)  # one line of torch's has many callers
                warnings.showwarning = note  # type: ignore[assignment]
                yield
        finally:
            print(*texts, sep="", end="")

    def _captured(self, model: Any, example: Any) -> Any:
        self.has_captured = True
        with self._noting_warnings():
            return self._task.recipe.capture(model, example)

    def _saved(self, model: Any, example: Any) -> Any:
        task, recipe = self._task, self._task.recipe
        if not (self.folder / NOTES).exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir(parents=True)
            weights = weights_digest(model) if task.setup.as_shipped else None
            capture = functools.partial(self._captured, model, example)
            program = exported_once(task, weights, example, capture) if weights and can_share(task) else capture()
            try:
                recipe.save(program, self.folder)
                (self.folder / NOTES).write_text(as_notes(program, weights=weights, facts=self._facts))
            except Exception as error:
                if recipe.runtime.runs_from_file or error_kinds.is_infrastructure_error(error):
                    raise
                traceback.print_exc()  # for example, TorchScript that calls Python cannot be saved
                self._facts["unsaved"] = error_kinds.one_line(error)
                return program
            del program
            gc.collect()  # it may hold copies of the weights
            self._start = self._clock.read() if task.setup.as_shipped else self._start  # its user only loads it
        self.notes, self.is_loaded = json.loads((self.folder / NOTES).read_text()), True
        self._facts |= self.notes["facts"]
        has_grad = torch.is_grad_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(has_grad):  # or its weights could never be restored
            return recipe.restore(self.folder, self.notes["takes"], self.notes["layout"])
