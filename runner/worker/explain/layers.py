"""Each module's own time, forward and backward.

Module hooks cannot time backward: they raise on in-place operations. So hooks go on the autograd nodes, and a node
belongs to the module that was running when it got its sequence number.
"""

import bisect
import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any
from unittest import mock

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from runner.records.samples import Breakdown, Layer
from runner.ways.structures import tensors
from runner.worker.explain.steps import Steps, Watch
from runner.worker.state.snapshot import is_scripted
from runner.worker.timing.clock import Clock
from runner.worker.timing.timer import NS_PER_MS

NO_MODULE = ""  # the loss, the data set, and the way into and out of the model
PHASES = ("forward", "backward")
ELSEWHERE = "elsewhere"  # calls from the user's own code, as of a frozen teacher
PASS_MS = 200
FEWEST_STEPS, MOST_STEPS = 2, 200

Times = dict[str, Counter[str]]  # nanoseconds, by phase and module


def time_layers(steps: Steps, clock: Clock) -> Breakdown:
    cycles: list[Times] = []
    with LayerTimer(steps, clock).hooked() as timer:
        for _ in range(steps.lead_in):
            steps.take(timer)
        deadline = clock.read() + PASS_MS * NS_PER_MS
        while len(cycles) < FEWEST_STEPS or (clock.read() < deadline and len(cycles) < MOST_STEPS):
            timer.reset()
            taken = [steps.take(timer) for _ in range(steps.cycle)]
            if all(one.is_usual for one in taken):
                cycles.append(timer.totals)

    def own_ms(phase: str, name: str) -> float:
        return median(times[phase][name] for times in cycles) / NS_PER_MS / steps.cycle

    layers = []
    for name, module in steps.modules.items():
        if any(name in by_module for by_module in cycles[0].values()):
            backward_ms = own_ms("backward", name) if steps.trains else None
            forward_ms = own_ms("forward", name) + own_ms(ELSEWHERE, name)
            is_elsewhere = name not in cycles[0]["forward"] and name in cycles[0][ELSEWHERE]
            layers.append(Layer(name, forward_ms, backward_ms, type(module).__name__, is_elsewhere))
    unattributed = {
        phase: median(times[phase][NO_MODULE] / times[phase].total() for times in cycles)
        for phase in PHASES
        if all(times[phase].total() for times in cycles)
    }
    return Breakdown(layers=layers, unattributed=unattributed)


class LayerTimer(Watch):
    """Times modules with hooks. Time is charged to one module at a time, and each hook switches to the next."""

    def __init__(self, steps: Steps, clock: Clock) -> None:
        self._modules, self._read = steps.modules, clock.read
        self._own_code_phases = steps.own_code_phases
        self._owners: dict[torch.Tensor, str] = {}
        for name, module in self._modules.items():
            for weight in module.parameters(recurse=is_scripted(module)):
                self._owners.setdefault(weight, name)
        self._stack, self._charged = [NO_MODULE], NO_MODULE
        self._history = [(-1, NO_MODULE)]  # who ran, from which sequence number on
        self._earlier_steps = 0  # the part of the history that the step before last has left
        self.reset()
        self._start_phase()

    @contextlib.contextmanager
    def hooked(self) -> Iterator["LayerTimer"]:
        with contextlib.ExitStack() as undo:
            for name, module in self._modules.items():
                if is_scripted(module):
                    self._hook_scripted(name, module, undo)
                else:
                    enter = functools.partial(self._enter, name)
                    undo.enter_context(module.register_forward_pre_hook(enter, prepend=True))
                    undo.enter_context(module.register_forward_hook(self._leave, always_call=True))
            backward = functools.partial(self._backward, torch.autograd.backward)
            undo.enter_context(mock.patch.object(torch.autograd, "backward", backward))
            yield self

    def _hook_scripted(self, name: str, scripted: torch.nn.Module, undo: contextlib.ExitStack) -> None:
        """TorchScript takes no hooks of its own, but a call from Python runs those that are for all modules."""

        def enter(module: torch.nn.Module, *_: Any) -> None:
            if module is scripted:
                self._enter(name)

        def leave(module: torch.nn.Module, *_: Any) -> None:
            if module is scripted:
                self._leave()

        undo.enter_context(register_module_forward_pre_hook(enter))
        undo.enter_context(register_module_forward_hook(leave, always_call=True))

    def reset(self) -> None:
        self.totals: Times = {phase: Counter() for phase in (*PHASES, ELSEWHERE)}

    def __enter__(self) -> None:
        del self._history[1 : self._earlier_steps]  # backward may still reach into the last step, and no further
        self._earlier_steps = len(self._history)
        self._start_phase()

    def mark(self, phase: str) -> None:
        self._charge(self._stack[-1])
        if phase in PHASES:
            self.totals[phase].update(self._times)
        elif phase in self._own_code_phases:
            self.totals[ELSEWHERE].update(self._times)
        self._start_phase()

    def _start_phase(self) -> None:
        self._times: Counter[str] = Counter()
        self._since = self._read()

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
        if torch._C._current_graph_task_id() == -1:  # on a GPU, backward has a thread with numbers of its own
            self._history.append((torch.autograd._get_sequence_nr(), self._stack[-1]))
        self._charge(self._stack[-1])

    def _backward(self, plain: Callable[..., Any], roots: Any, *args: Any, **kwargs: Any) -> Any:
        """Run backward with a hook on every node. Finding the nodes is charged to nothing."""
        self._charge(self._charged)
        hooks = self._hook_graph(tensors(roots))
        self._since = self._read()
        try:
            return plain(roots, *args, **kwargs)
        finally:
            self._charge(self._stack[-1])
            for hook in hooks:
                hook.remove()
            self._since = self._read()

    def _hook_graph(self, roots: list[torch.Tensor]) -> list[Any]:
        """Hook every autograd node. Each is charged until the next starts, including summing and freeing results."""
        starts = [number for number, _ in self._history]
        seen: set[Any] = {root.grad_fn for root in roots if root.grad_fn}
        waiting = list(seen)
        hooks = [node.register_prehook(self._stop_charging_at_the_end) for node in waiting]
        while waiting:
            node = waiting.pop()
            if hasattr(node, "variable"):  # it accumulates a parameter's gradient
                owner = self._owners.get(node.variable, NO_MODULE)
            else:
                _, owner = self._history[bisect.bisect_right(starts, node._sequence_nr()) - 1]
            hooks.append(node.register_prehook(functools.partial(self._charge, owner)))
            following = {after for after, _ in node.next_functions if after is not None} - seen
            seen |= following
            waiting += following
        return hooks

    def _stop_charging_at_the_end(self, *_: Any) -> None:
        """DDP waits for the other ranks in a callback after the last node. Ours is queued first, and so runs first."""
        torch.autograd.Variable._execution_engine.queue_callback(functools.partial(self._charge, NO_MODULE))
