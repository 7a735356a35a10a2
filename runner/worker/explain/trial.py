"""The exact model in eager, with one module at a time replaced by what a way makes of it."""

import contextlib
import copy
import functools
import itertools
import math
import time
import traceback
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from runner.records.grouping import grouped
from runner.records.machine import Resolved
from runner.records.samples import RecipeInputs
from runner.records.setup import Setup, as_list
from runner.ways.structures import converted, fill, tensors
from runner.ways.submodules import call_as, named_parts
from runner.worker import error_kinds, recipe
from runner.worker.check.against_baseline import LARGEST_ERROR
from runner.worker.check.differences import MISSING, differences, largest
from runner.worker.check.recording import Recording
from runner.worker.check.references import HALF
from runner.worker.check.sequence import MOST_INPUTS
from runner.worker.data.source import Batch, seed_everything
from runner.worker.describe.fingerprints import fingerprint
from runner.worker.state.model_state import named_state
from runner.worker.state.snapshot import is_scripted
from runner.worker.tasks.task import Task

CHOOSING_S = 2
PLAIN_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


class Trial:
    """Runs the exact model on one input, with the way applied to one module at a time."""

    def __init__(self, way: Setup, resolved: Resolved, task: Task) -> None:
        self._way, self.task = way, task
        self.modules: dict[str, nn.Module] = dict(task.written.named_modules())
        self.problem = "the model has no module that the way applies to"
        of_parts = way.changed(apply_to="*", as_shipped=False, checkpointing="none")
        self._ways = recipe.imported(of_parts, RecipeInputs(resolved, task.batch_sizes, training=None))
        settings = {type(setting).__name__: setting for setting in self._ways.recipe().settings}
        self._recipe = settings["Parts"].recipe
        self._keeping: Any = settings.get("KeepFloat")
        self._spared = self._keeping.parts(task.written) if self._keeping else []
        self._input_dtypes: dict[str, list[torch.dtype]] = {}
        self._changes: dict[str, list[torch.Tensor]] = {}  # by layer and call
        self._example = self._input = task.example()
        self._in_the_way = functools.lru_cache(1)(self._apply_the_way)  # the whole model is asked for twice

    def is_random(self) -> bool:
        return bool(largest(differences(self._run(self._input, seed=1), self._run(self._input))).error)

    def called(self) -> list[str]:
        """The modules that the cell applies its way to. It also notes the data types that autocast gives each."""

        def note(name: str, module: nn.Module, args: Any, kwargs: Any) -> None:
            self._input_dtypes.setdefault(name, [tensor.dtype for tensor in tensors((args, kwargs))])

        with contextlib.ExitStack() as hooks:
            for name, module in self.modules.items():
                if not is_scripted(module) and (name or not self.task.method):
                    hook = functools.partial(note, name)
                    hooks.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
            self._recipe.around(self._run)(self._input)
        self._expected = self._run(self._input)
        patterns = as_list(self._way.apply_to)
        parts = list(named_parts(self.task.written, patterns, "apply_to")) if patterns else [""]
        spared = {module for part in self._spared for module in part.modules()}
        names = (name for name in self._input_dtypes if self.modules[name] not in spared)
        return [name for name in names if any(name == part or is_inside(name, part) for part in parts)]

    def has_a_matrix(self, name: str) -> bool:
        module = self.modules[name]
        return not isinstance(module, nn.Embedding) and any(one.dim() > 1 for one in module.parameters(recurse=False))

    def choose_input(self) -> int:
        """Keep the input on which the whole model is furthest off. Returns the number that were tried."""
        tried, worst = 0, -1.0
        with contextlib.suppress(Exception):  # the example will do, and the search says what has failed
            fast, deadline = self._in_the_way(""), math.inf
            for batch in self._inputs_like_the_example():
                expected = self._run(batch)
                error = _error(self._run(batch, "", fast), expected)
                if error > worst:
                    worst, self._input, self._expected = error, batch, expected
                tried += 1
                deadline = min(deadline, time.monotonic() + CHOOSING_S)  # the first has built the way
                if time.monotonic() > deadline:
                    break
        return max(1, tried)

    def _inputs_like_the_example(self) -> Iterator[Batch]:
        """Yield the example, and then each other input that has its shapes."""
        yield self._example
        shapes, seen = [tensor.shape for tensor in self._example.tensors], {fingerprint(self._example.tensors).sha256}
        for number in range(MOST_INPUTS):
            batch = self.task.copy_of(self.task.unseen(number, varied=False))
            digest = fingerprint(batch.tensors).sha256
            if [tensor.shape for tensor in batch.tensors] == shapes and digest not in seen:
                seen.add(digest)
                yield batch

    def build_at_once(self, names: list[str]) -> None:
        """Put these layers side by side into one graph, since each export takes seconds however small it is.

        What the graph changes in each call's output is then added to the exact one.
        """
        calls: list[tuple[str, torch.Tensor, torch.Tensor]] = []

        def note(name: str, module: nn.Module, args: Any, output: Any) -> None:
            calls.append((name, args[0].clone(), output.clone()))

        with contextlib.ExitStack() as hooks:
            for name in (name for name in names if type(self.modules[name]) in PLAIN_LAYERS):
                hooks.enter_context(self.modules[name].register_forward_hook(functools.partial(note, name)))
            self._run(self._input)
        layers = _SideBySide(self.modules[name] for name, _, _ in calls).eval()
        try:
            outputs = self._ways.built_when_called(self._recipe, layers)(*(given for _, given, _ in calls))
        except Exception:  # they are tried one by one, which tells why
            traceback.print_exc(limit=-1)
            return
        self._changes = grouped((name, got - exact) for (name, _, exact), got in zip(calls, outputs, strict=True))

    def error_of(self, name: str) -> float | None:
        """Return the model's error when only this module gets the way. None if the way cannot apply to it alone."""
        try:
            fast = self._in_the_way(name)
            if self._input is not self._example and not self._way.mode.is_eager:
                self._run(self._example, name, fast)  # as in the cell, it is built on another input
            return _error(self._run(self._input, name, fast), self._expected)
        except Exception as error:
            if getattr(error, "status", None) == "skipped":  # the way leaves such a module as it is
                return 0
            if error_kinds.is_out_of_memory(error):
                raise
            traceback.print_exc(limit=-1)
            self.problem = f"the way cannot be applied to one module alone ({error_kinds.one_line(error)})"
            return None

    def _apply_the_way(self, name: str) -> Any:
        module = self.modules[name]
        if name in self._changes:
            changes = itertools.cycle(self._changes[name])
            return lambda given: module._call_impl(given) + next(changes)
        # Shared weights get their gradients where they are looked for. A cast would change them, though.
        memo = {id(tensor): tensor for _, tensor in named_state(module) if self._way.dtype == "auto"}
        part = copy.deepcopy(module, memo)
        for spared in (memo[id(one)] for one in self._spared if id(one) in memo):
            self._keeping.spare(spared)
        self._recipe.place(part)
        fast = self._ways.built_when_called(self._recipe, part)
        own = next((one.dtype for one in self.task.written.parameters() if one.is_floating_point()), torch.float32)

        def call(*args: Any, **kwargs: Any) -> Any:
            given = tensors((args, kwargs))
            if self._way.precision != "float32" and len(dtypes := self._input_dtypes[name]) == len(given):
                args, kwargs = fill((args, kwargs), map(torch.Tensor.to, given, dtypes))
            return converted(lambda tensor: tensor.to(own) if tensor.dtype in HALF else tensor, fast(*args, **kwargs))

        return call

    def _run(self, batch: Batch, name: str = "", fast: Any = None, seed: int = 0) -> Recording:
        task, recording = self.task, Recording()
        task.state.rewind()
        seed_everything(seed)
        call_as(self.modules[name], fast)
        try:
            recording.add(task.observe(task.copy_of(batch)))
        finally:
            del self.modules[name]._compiled_call_impl
        return recording


class _SideBySide(nn.ModuleList):
    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(layer(given) for layer, given in zip(self, inputs, strict=True))


def _error(found: Recording, expected: Recording) -> float:
    """Return the largest error, as in a cell's deviation.

    Missing gradients are ignored: a module that was cast keeps its own gradients, which then look missing.
    """
    kept = [one for one in differences(found, expected) if not (one.problem == MISSING and one.is_gradient)]
    return min(largest(kept).error, LARGEST_ERROR)


def is_inside(name: str, other: str) -> bool:
    return name != other and (not other or name.startswith(f"{other}."))
