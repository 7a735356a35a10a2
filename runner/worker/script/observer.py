"""Finding a script's steps and their phases, by torch's hooks and by wrapping a few of its functions."""

import functools
import math
import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from runner.records.errors import CellError
from runner.ways.outside import Outside, is_being_captured, wrap
from runner.worker.script.evidence import Recorder
from runner.worker.script.pacer import COMPILING, Pacer
from runner.worker.timing.timer import compilations

REST = "rest"
VALIDATION, CHECKPOINT, SKIPPED = "validation", "a checkpoint", "a skipped update"


class Observer:
    def __init__(self, ways: Outside, pacer: Pacer, which_optimizer: int | None, may_train: bool) -> None:
        """Without `which_optimizer`, or an optimizer to wait for, a step ends with a call of the model."""
        self._ways, self._pacer, self._which, self._may_train = ways, pacer, which_optimizer, may_train
        self.recorder = Recorder()
        self.optimizers: list[Any] = []  # in the order of their first steps
        self.loader: DataLoader[Any] | None = None  # the source of the last step's batch
        self.is_by_calls = self._trains_by_hand = False
        self.steps = self.model_calls = self._optimizer_calls = self._compilations = 0
        self._counts: dict[str, Counter[int]] = {"rows": Counter(), "backward": Counter()}  # steps, by their count
        self._seen: Counter[str] = Counter()
        self._usual = dict.fromkeys((VALIDATION, CHECKPOINT), math.inf)
        self._phases = [REST]
        self._open_optimizers = 0
        self._is_watching, self._thread = True, threading.get_ident()

    def attach(self) -> None:
        self._ways.around = lambda model, call: functools.partial(self._forward, model, call)
        register_optimizer_step_pre_hook(torch.compiler.disable(self._before_optimizer))
        register_optimizer_step_post_hook(torch.compiler.disable(self._after_optimizer))
        wrap(torch.autograd, "backward", self._backward)
        wrap(torch.amp.GradScaler, "scale", self._scale)
        wrap(torch.amp.GradScaler, "step", self._scaled_step)
        wrap(DataLoader, "__iter__", self._iterate)
        wrap(_BaseDataLoaderIter, "__next__", self._next_batch)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_watching", False))

    def in_a_step(self, name: str) -> int:
        """The usual number of `rows` from a loader, or of calls of `backward`."""
        return self._counts[name].most_common(1)[0][0]

    def note_checkpoint(self) -> None:
        self._seen[CHECKPOINT] += 1

    def _is_outside(self) -> bool:
        """Whether the call is outside the script's loop: in a compiler, a loader's worker or another thread."""
        return is_being_captured() or not self._is_watching or threading.get_ident() != self._thread

    def _in_phase(self, phase: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._is_outside() or not self._pacer.order.stopwatch:
            return function(*args, **kwargs)
        self._enter(phase)
        try:
            return function(*args, **kwargs)
        finally:
            self._leave()

    def _enter(self, phase: str) -> None:
        self._mark()
        self._phases.append(phase)

    def _leave(self) -> None:
        self._mark()
        self._phases.pop()

    def _mark(self) -> None:
        if stopwatch := self._pacer.order.stopwatch:
            stopwatch.mark(self._phases[-1])

    def _forward(self, model: nn.Module, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._is_outside():
            return call(*args, **kwargs)
        if not self.model_calls:
            self.is_by_calls = not self._which or not (self._may_train or self._ways.optimizers)
            self._pacer.begin_step()  # what came before is the script's own start-up
        self.model_calls += 1
        self._trains_by_hand |= bool(self._seen["backward"]) and not self._ways.optimizers
        self.is_by_calls |= self._trains_by_hand
        only_predicts = self.is_by_calls and not self._trains_by_hand
        is_usual = only_predicts or (model.training and torch.is_grad_enabled())
        self._seen[VALIDATION] += not is_usual
        if self.recorder.is_early and (only_predicts or torch.is_grad_enabled()):
            self.recorder.note_weights([] if self._ways.optimizers or only_predicts else model.parameters())
            call = functools.partial(self.recorder.watch_call, call)
        output = self._in_phase("forward", call, *args, **kwargs)
        if self.is_by_calls and model is self._ways.models[0] and (only_predicts or torch.is_grad_enabled()):
            self.recorder.note_output(output if only_predicts else None)
            self._end_step()
        return output

    def _backward(self, plain: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_outside():
            self._seen["backward"] += 1
            self.recorder.note_loss(tensors)
        return self._in_phase("backward", plain, tensors, *args, **kwargs)

    def _scale(self, plain: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        scaled = plain(scaler, outputs)
        self.recorder.unscaled = scaled, outputs
        return scaled

    def _iterate(self, plain: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        batches = self._in_phase("data", plain, loader)
        batches.watched_loader = loader
        return batches

    def _next_batch(self, plain: Callable[..., Any], batches: Any) -> Any:
        batch = self._in_phase("data", plain, batches)
        if not self._is_outside():
            self.loader = batches.watched_loader
            self._seen["rows"] += getattr(batches.watched_loader.batch_sampler, "batch_size", None) or 0
        return batch

    def _before_optimizer(self, optimizer: Any, *_: Any) -> None:
        self._open_optimizers += 1  # one may wrap another
        if self._open_optimizers == 1 and not self._is_outside():
            self.recorder.note_weights(one for group in optimizer.param_groups for one in group["params"])
            self._enter("optimizer")

    def _after_optimizer(self, optimizer: Any, *_: Any) -> None:
        self._open_optimizers -= 1
        if not self._open_optimizers and not self._is_outside():
            self._leave()
            self._optimizer_calls += 1
            self._stepped(optimizer)

    def _scaled_step(self, plain: Callable[..., Any], scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Count a step that the gradient scaler skips after an overflow, since no optimizer hook is called then."""
        before, result = self._optimizer_calls, plain(scaler, optimizer, *args, **kwargs)
        if self._optimizer_calls == before:
            self._seen[SKIPPED] += 1
            self._stepped(optimizer)
        return result

    def _stepped(self, optimizer: Any) -> None:
        if all(one is not optimizer for one in self.optimizers):
            self.optimizers.append(optimizer)
        if self.is_by_calls and self._which:
            fix = "it makes its optimizer only after calls of the model that were timed as steps"
            self._pacer.fail(CellError("failed", f"{fix}; add task.which_optimizer=1"))
        elif self._which and len(self.optimizers) >= self._which and self.optimizers[self._which - 1] is optimizer:
            self._end_step()

    def _end_step(self) -> None:
        """End a step, and flag it if it held unusual work. Validation and checkpoints in every step are usual."""
        self._mark()
        seen, compiled = self._seen, compilations()
        unusual = [name for name, usual in self._usual.items() if seen[name] > usual]
        unusual += [SKIPPED] * bool(seen[SKIPPED]) + [COMPILING] * (compiled != self._compilations)
        self._pacer.end_step(next(iter(unusual), None))
        self._usual = {name: min(usual, seen[name]) for name, usual in self._usual.items()}
        for name, counts in self._counts.items():
            counts[seen[name]] += 1
        self.steps, self._seen, self._compilations = self.steps + 1, Counter(), compiled
        self.recorder.end_step()
        self._pacer.wait_for_turn()
