"""Finding a script's steps and their phases, by torch's hooks and by wrapping a few of its functions."""

import contextlib
import functools
import itertools
import math
import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.autograd.profiler import record_function
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from runner.records.errors import CellError
from runner.records.samples import CHECKPOINT, DATA, EPOCH_START, LONG_WAIT, VALIDATION
from runner.ways.structures import tensors
from runner.ways.submodules import call_as, called_as
from runner.worker.timing.timer import NS_PER_MS, compilations
from runner.workloads.script.ways.outside import Outside, is_being_captured
from runner.workloads.script.ways.patching import wrap
from runner.workloads.script.worker.evidence import Recorder
from runner.workloads.script.worker.pacer import COMPILING, SKIPPED, Pacer

REST = "rest"
COUNTED = ("rows", "batches", "calls", "backward")  # in each step
PHASES = (DATA, "forward", "backward", "optimizer", REST)
SHORTEST_LONG_WAIT_MS, USUAL_WAITS = 250, 20  # a long wait also lasts as long as so many usual ones


@dataclass
class Iteration:
    """One pass over a loader."""

    loader: DataLoader[Any]
    number: int
    start_ns: int  # spent in `iter`, and on the first batch
    batches: int = 0
    usual_waits_ns: int = 0  # for all batches but the first, and those that took long

    def note_wait(self, wait_ns: int) -> bool:
        """Returns whether a batch has taken far longer than those before it."""
        earlier, self.batches = self.batches - 1, self.batches + 1
        if earlier < 0:
            self.start_ns += wait_ns
            return False
        is_long = earlier >= USUAL_WAITS and wait_ns > USUAL_WAITS * self.usual_waits_ns / earlier
        if is_long and wait_ns > SHORTEST_LONG_WAIT_MS * NS_PER_MS:
            return True
        self.usual_waits_ns += wait_ns
        return False


class Observer:
    def __init__(self, ways: Outside, pacer: Pacer, which_optimizer: int | None, may_train: bool) -> None:
        """Without `which_optimizer`, or an optimizer to wait for, a step ends with a call of the model."""
        self._ways, self._pacer, self._which, self._may_train = ways, pacer, which_optimizer, may_train
        self.recorder = Recorder()
        self.optimizers: list[Any] = []  # in the order of their first steps
        self.loader: DataLoader[Any] | None = None  # the source of the last step's batch
        self.loader_start_ms = 0.0  # from its latest `iter` to its first batch
        self.queued = 0  # the most batches that a thread of the script's own has had ready
        self._iterators = itertools.count()
        self._iterator = self._iterator_before = -1  # the number of the one that gave that batch, and the one before
        self.is_by_calls = False  # a call of the first model ends a step
        self.trains_by_hand = False  # it calls backward, and has no optimizer
        self.steps = self.model_calls = 0
        self._optimizer_calls = self._compilations = 0
        self._in_this_step: Counter[str] = Counter()  # rows, calls of backward, and each kind of other work
        self._steps_by_count: dict[str, Counter[int]] = {name: Counter() for name in COUNTED}
        self._in_every_step = dict.fromkeys((EPOCH_START, VALIDATION, CHECKPOINT), math.inf)
        self._phases = [REST]  # the innermost last
        self._open_optimizers = self._open_ranges = 0
        self._is_due_to_wait = False
        self._is_watching, self._thread = True, threading.get_ident()

    def attach(self) -> None:
        register_optimizer_step_pre_hook(torch.compiler.disable(self._before_optimizer))
        register_optimizer_step_post_hook(torch.compiler.disable(self._after_optimizer))
        wrap(torch.autograd, "backward", self._backward)
        wrap(torch.amp.GradScaler, "scale", self._scale)
        wrap(torch.amp.GradScaler, "step", self._scaled_step)
        wrap(DataLoader, "__iter__", self._iterate)
        wrap(_BaseDataLoaderIter, "__next__", self._next_batch)
        wrap(queue.Queue, "get", self._take_from_a_queue)
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_watching", False))

    def keep_profiles_nested(self) -> None:
        """Pause only after torch's range around the optimizer has closed, so that it lies within a step's range."""
        wrap(record_function, "__enter__", self._enter_range)
        wrap(record_function, "__exit__", self._leave_range)

    def watch(self, model: nn.Module) -> None:
        call_as(model, functools.partial(self._forward, model, called_as(model)))

    def in_a_step(self, name: str) -> int:
        """The usual number of `rows` or `batches` from a loader, of `calls` of a model, or of `backward`."""
        return self._steps_by_count[name].most_common(1)[0][0]

    @property
    def steps_in_an_epoch(self) -> float | None:
        """As the loader's length has it."""
        with contextlib.suppress(TypeError, NotImplementedError, ZeroDivisionError):  # no loader, or a stream
            return len(self.loader) / self.in_a_step("batches")  # type: ignore[arg-type]
        return None

    @property
    def may_wait_again(self) -> bool:
        """Whether the first batch took long for another reason than the start of workers, as when a shard is loaded."""
        if self.loader is None or self.loader_start_ms < SHORTEST_LONG_WAIT_MS:
            return False
        return not self.loader.num_workers or isinstance(self.loader.dataset, IterableDataset)

    def note_checkpoint(self) -> None:
        self._in_this_step[CHECKPOINT] += 1

    def _is_outside(self) -> bool:
        """Whether the call is outside the script's loop: in a compiler, a loader's worker or another thread."""
        return is_being_captured() or not self._is_watching or threading.get_ident() != self._thread

    def _in_phase(self, phase: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._is_outside() or not self._pacer.order.watch:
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
        if watch := self._pacer.order.watch:
            watch.mark(self._phases[-1])

    def _forward(self, model: nn.Module, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._is_outside():
            return call(*args, **kwargs)
        self._note_a_call()
        only_predicts = self.is_by_calls and not self.trains_by_hand
        is_training_call = model.training and torch.is_grad_enabled()
        if not (only_predicts or is_training_call):
            self._in_this_step[VALIDATION] += 1
        is_of_the_loop = only_predicts or torch.is_grad_enabled()
        if is_of_the_loop and self.recorder.is_early:
            if not (only_predicts or self._ways.optimizers):  # otherwise they are noted before the optimizer steps
                self.recorder.note_weights(model.parameters())
            call = functools.partial(self.recorder.watch_call, call, self.is_by_calls)
        output = self._in_phase("forward", call, *args, **kwargs)
        if only_predicts:
            self.recorder.note_output(output)
        if is_of_the_loop and self.is_by_calls and model is self._ways.models[0]:
            self._end_step()
        return output

    def _note_a_call(self) -> None:
        """Decide, from what has happened so far, whether calls of the model end the steps."""
        if not self.model_calls:
            expects_an_optimizer = self._which and (self._may_train or self._ways.optimizers)
            self.is_by_calls = not expects_an_optimizer
            self._pacer.end_start_up()
        self.model_calls += 1
        self._in_this_step["calls"] += 1
        if self._in_this_step["backward"] and not self._ways.optimizers:
            self.trains_by_hand = self.is_by_calls = True

    def _backward(self, plain: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        is_within_backward = torch._C._current_graph_task_id() != -1  # as under reentrant checkpointing
        if not self._is_outside() and not is_within_backward:
            self._in_this_step["backward"] += 1
            self.recorder.note_loss(tensors)
        return self._in_phase("backward", plain, tensors, *args, **kwargs)

    def _scale(self, plain: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        scaled = plain(scaler, outputs)
        self.recorder.note_scaling(outputs, scaled)
        return scaled

    def _iterate(self, plain: Callable[..., Any], loader: DataLoader[Any]) -> Any:
        started_ns = time.perf_counter_ns()
        batches = self._in_phase(DATA, plain, loader)
        batches.watched = Iteration(loader, next(self._iterators), time.perf_counter_ns() - started_ns)
        return batches

    def _next_batch(self, plain: Callable[..., Any], batches: Any) -> Any:
        iteration, started_ns = batches.watched, time.perf_counter_ns()
        batch = self._in_phase(DATA, plain, batches)
        has_waited_long = iteration.note_wait(time.perf_counter_ns() - started_ns)
        if not self._is_outside():
            self._in_this_step[LONG_WAIT] += has_waited_long
            self.loader, self._iterator = iteration.loader, iteration.number
            self.loader_start_ms = iteration.start_ns / NS_PER_MS
            self._in_this_step["rows"] += getattr(iteration.loader.batch_sampler, "batch_size", None) or 0
            self._in_this_step["batches"] += 1
            self.recorder.note_batch(batch)
        return batch

    def _take_from_a_queue(self, plain: Callable[..., Any], waiting: Any, *args: Any, **kwargs: Any) -> Any:
        """A script that prefetches in a thread of its own waits for its batches here."""
        item = self._in_phase(DATA, plain, waiting, *args, **kwargs)
        if not self._is_outside() and tensors(item):
            self.queued = max(self.queued, 2 + waiting.qsize())  # and one that is being made
        return item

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
        calls_before = self._optimizer_calls
        result = plain(scaler, optimizer, *args, **kwargs)
        if self._optimizer_calls == calls_before:
            self._in_this_step[SKIPPED] += 1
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
        self._mark()
        compiled = compilations()
        self._in_this_step[EPOCH_START] = self._iterator != self._iterator_before
        self._iterator_before = self._iterator
        self._pacer.end_step(self._other_work(has_compiled=compiled != self._compilations))
        for name, fewest in self._in_every_step.items():
            self._in_every_step[name] = min(fewest, self._in_this_step[name])
        for name, steps in self._steps_by_count.items():
            steps[self._in_this_step[name]] += 1
        self.steps += 1
        self._in_this_step, self._compilations = Counter(), compiled
        self.recorder.end_step()
        if self._open_ranges:
            self._is_due_to_wait = True
        else:
            self._pacer.wait_for_turn()

    def _other_work(self, has_compiled: bool) -> list[str]:
        """What this step held that others do not. Validation and checkpoints that every step has are part of it."""
        held = [name for name, usual in self._in_every_step.items() if self._in_this_step[name] > usual]
        if VALIDATION in held and self._in_this_step["calls"] <= self.in_a_step("calls"):
            held.remove(VALIDATION)  # the script goes on training in eval mode
        if self._in_this_step[LONG_WAIT] and not held:  # validation's own is part of that
            held.append(LONG_WAIT)
        if self._in_this_step[SKIPPED]:
            held.append(SKIPPED)
        return [*held, COMPILING] if has_compiled else held

    def _is_the_optimizers(self, profiled: record_function) -> bool:
        return profiled.name.startswith("Optimizer.step") and not self._is_outside()

    def _enter_range(self, plain: Callable[..., Any], profiled: record_function) -> Any:
        if self._is_the_optimizers(profiled):
            self._open_ranges += 1
        return plain(profiled)

    def _leave_range(self, plain: Callable[..., Any], profiled: record_function, *error: Any) -> None:
        plain(profiled, *error)
        if self._is_the_optimizers(profiled):
            self._open_ranges -= 1
            if self._is_due_to_wait and not self._open_ranges:
                self._is_due_to_wait = False
                self._pacer.wait_for_turn()
