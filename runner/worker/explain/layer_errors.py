"""Which modules lose the accuracy: the error in the model's results when a way is applied to one of them alone.

Exposing the values inside a graph would change how it is optimized. A module's own error is what its submodules' errors
leave unexplained.
"""

import contextlib
import heapq
import math
import time
from collections.abc import Callable

from runner.records.explanation import ROOT, Blame, LayerError
from runner.records.machine import Resolved
from runner.records.parts import EAGER
from runner.records.setup import Setup
from runner.ways.settings.attention import AttentionKernel
from runner.ways.submodules import outermost
from runner.worker.explain.trial import Trial, is_inside
from runner.worker.tasks.task import Task

ROUNDING = 1e-5
SEARCHING_S = 45


def layer_errors(setup: Setup, resolved: Resolved, exact_task: Callable[[], Task | None], blames_mode: bool) -> Blame:
    """Find the modules that cause the cell's error, worst first.

    Without `blames_mode`, eager replaces torch's modes: the cell has agreed with eager in its lossy settings.
    """
    needs_mode = blames_mode or setup.mode.traits.own_kernels or setup.mode.lossy
    way = setup if needs_mode else setup.changed(mode=EAGER)
    if way.mode.is_eager and not way.has_lossy_layers:
        return Blame(problem="it has no mode or lossy setting that could be applied to one module")
    task = exact_task()
    if task is None:
        return Blame()
    trial = Trial(way, resolved, task)
    with trial.task.running(), contextlib.ExitStack() as undo:
        AttentionKernel("sdpa").set_flags(undo)  # a transformer layer's fast path calls none of its modules
        if not way.mode.is_eager and way.mode.own_random_numbers and trial.is_random():
            return Blame(problem="the model draws random numbers, and its mode may draw others")
        only_weights = not blames_mode and way.lossy_axes.keys() == {"quantize"} and not way.mode.lossy
        names = [name for name in trial.called() if not only_weights or trial.has_a_matrix(name)]
        inputs = trial.choose_input() if "" in names else 1
        if only_weights and way.mode.traits.own_kernels:
            trial.build_at_once(names)
        errors, untried = _search(trial, names)
    own = {name: error - sum(errors.get(child, 0) for child in _below(name, names)) for name, error in errors.items()}
    worst = sorted((name for name in own if own[name] > ROUNDING), key=lambda name: -own[name])
    found = [LayerError(name or ROOT, own[name], type(trial.modules[name]).__name__) for name in worst]
    problem = None
    if not found:
        problem = "no single module causes an error" if errors else trial.problem
    return Blame(found, len(errors), untried, inputs, problem)


def _search(trial: Trial, names: list[str]) -> tuple[dict[str, float], int]:
    """Each module's error with all that is inside it, and how many were not tried. The worst is opened first."""
    errors: dict[str, float] = {}
    waiting = sorted((-math.inf, name) for name in _below(None, names))  # each under its parent's error
    deadline, settled = time.monotonic() + SEARCHING_S, 0
    while waiting and time.monotonic() < deadline:
        priority, name = heapq.heappop(waiting)
        if (error := trial.error_of(name)) is not None:
            errors[name], priority = error, -error
        if -priority <= ROUNDING:
            settled += sum(is_inside(other, name) for other in names)
            continue
        for child in _below(name, names):
            heapq.heappush(waiting, (priority, child))
    return errors, len(names) - len(errors) - settled


def _below(parent: str | None, names: list[str]) -> list[str]:
    """The outermost of the names within the parent. The model itself has the empty name."""
    inside = [name for name in names if parent is None or is_inside(name, parent)]
    return [""] if "" in inside else outermost(inside)
