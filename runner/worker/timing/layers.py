"""Each module's own time, forward and backward.

Module hooks cannot time backward: they raise on in-place operations. So hooks go on the autograd nodes, and a node
belongs to the module that was running when it got its sequence number.
"""

import bisect
import contextlib
import functools
from collections import Counter
from collections.abc import Iterator
from statistics import median
from typing import Any

import torch

from runner.records.explanation import ROOT
from runner.records.samples import Breakdown, Layer
from runner.worker.state.snapshot import is_scripted
from runner.worker.tasks.task import STEPS_BETWEEN_RESTORES, Task
from runner.worker.timing.clock import Clock
from runner.worker.timing.timer import NS_PER_MS

NO_MODULE = ""  # the loss, the data set, and the way into and out of the model
PASS_MS = 200
FEWEST_STEPS, MOST_STEPS = 2, 200


def time_layers(task: Task, clock: Clock) -> Breakdown:
    steps: list[dict[str, Counter[str]]] = []
    deadline = clock.read() + PASS_MS * NS_PER_MS
    with LayerTimer(task, clock).hooked() as timer, task.running():
        while len(steps) < FEWEST_STEPS or (clock.read() < deadline and len(steps) < MOST_STEPS):
            if len(steps) % STEPS_BETWEEN_RESTORES == 0:
                task.restore()
            steps.append(timer.step())

    def own_ms(phase: str, name: str) -> float:
        return median(step[phase][name] for step in steps) / NS_PER_MS / len(task.batches)

    kinds = {name or ROOT: type(module).__name__ for name, module in task.model.named_modules()}
    layers = [
        Layer(name, own_ms("forward", name), own_ms("backward", name) if task.trains else None, kind)
        for name, kind in kinds.items()
        if any(name in times for times in steps[0].values())
    ]
    phases = [phase for phase, times in steps[0].items() if times]
    unattributed = {phase: median(step[phase][NO_MODULE] / step[phase].total() for step in steps) for phase in phases}
    return Breakdown(layers=layers, unattributed=unattributed)


class LayerTimer:
    """Times modules with hooks. Time is charged to one module at a time, and each hook switches to the next."""

    def __init__(self, task: Task, clock: Clock) -> None:
        self._task, self._read = task, clock.read
        self._owners = {tensor: name.rpartition(".")[0] or ROOT for name, tensor in task.model.named_parameters()}
        self._node_hooks: list[Any] = []
        self._loss: torch.Tensor | None = None
        self._start_phase()

    @contextlib.contextmanager
    def hooked(self) -> Iterator["LayerTimer"]:
        with contextlib.ExitStack() as undo:
            for name, module in self._task.model.named_modules():
                if not is_scripted(module):  # counted with its parent
                    enter = functools.partial(self._enter, name or ROOT)
                    undo.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                    undo.enter_context(module.register_forward_hook(self._leave, always_call=True))
            undo.callback(setattr, self._task, "loss", self._task.loss)
            self._task.loss = functools.partial(self._keep_loss, self._task.loss)
            yield self

    def step(self) -> dict[str, Counter[str]]:
        """Run one step on each batch, and return the nanoseconds by phase and module."""
        self._totals: dict[str, Counter[str]] = {"forward": Counter(), "backward": Counter()}
        for _ in self._task.batches:
            batch, _ = self._task.next_step()
            self._start_phase()
            self._task.step(batch, self._end_phase)
        return self._totals

    def _start_phase(self) -> None:
        self._stack, self._charged = [NO_MODULE], NO_MODULE
        self._times: Counter[str] = Counter()
        self._history: list[tuple[int, str]] = [(-1, NO_MODULE)]  # who ran, from which sequence number on
        self._since = self._read()

    def _end_phase(self, phase: str) -> None:
        self._charge(NO_MODULE)
        if phase in self._totals:
            self._totals[phase].update(self._times)
        if phase == "forward":
            self._forward_history = self._history
        elif phase == "loss":
            self._hook_graph()
        elif phase == "backward":
            while self._node_hooks:
                self._node_hooks.pop().remove()
        self._start_phase()

    def _charge(self, name: str, *_: Any) -> None:
        self._times[self._charged] += self._read() - self._since
        self._charged = name
        self._since = self._read()

    def _enter(self, name: str, *_: Any) -> None:
        self._stack.append(name)
        self._switch()

    def _leave(self, *_: Any) -> None:
        self._stack.pop()
        self._switch()

    def _switch(self) -> None:
        self._history.append((torch.autograd._get_sequence_nr(), self._stack[-1]))
        self._charge(self._stack[-1])

    def _keep_loss(self, loss: Any, *arguments: Any) -> Any:
        self._loss = loss(*arguments)
        return self._loss

    def _hook_graph(self) -> None:
        """Hook every autograd node. Each is charged until the next starts, including summing and freeing results."""
        starts = [number for number, _ in self._forward_history]
        waiting: list[Any] = [self._loss.grad_fn] if self._loss is not None and self._loss.grad_fn else []
        seen, self._loss = set(waiting), None
        while waiting:
            node = waiting.pop()
            if hasattr(node, "variable"):  # it accumulates a parameter's gradient
                owner = self._owners.get(node.variable, NO_MODULE)
            else:
                owner = self._forward_history[bisect.bisect_right(starts, node._sequence_nr()) - 1][1]
            self._node_hooks.append(node.register_prehook(functools.partial(self._charge, owner)))
            following = {after for after, _ in node.next_functions if after is not None} - seen
            seen |= following
            waiting += following
