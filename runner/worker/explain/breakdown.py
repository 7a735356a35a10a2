"""A timed replicate's step by module, operator and kind of memory. Hooks and profilers would disturb its timing."""

import dataclasses
import traceback
from pathlib import Path

from runner.records.explanation import Held
from runner.records.samples import Breakdown, Operator
from runner.ways.aliases import unwrapped
from runner.worker import error_kinds
from runner.worker.explain.holdings import held_at_peak
from runner.worker.preparation import Preparation
from runner.worker.recipe import hook
from runner.worker.tasks.task import Task
from runner.worker.timing.clock import Clock
from runner.worker.timing.layers import time_layers
from runner.worker.timing.profiling import MOST_STEPS, by_name, profile_steps


def breakdown(task: Task, preparation: Preparation, clock: Clock, trace: Path, is_first: bool) -> Breakdown:
    """Break a step down by module, operator and memory. Only a cell's first replicate does the trace and memory."""
    setup = task.setup
    has_hooks = setup.is_plain_python and unwrapped(task.written) is task.written
    found = time_layers(task, clock) if setup.layers and has_hooks and task.has_layer_times else Breakdown()
    wants_operators, saves_trace = (
        (setup.explain and is_first) or (setup.layers and not found.layers),
        setup.profile and is_first,
    )
    own_kernels = setup.mode.traits.own_kernels
    if saves_trace or (wants_operators and not own_kernels):
        operators = profile_steps(task, clock, trace if saves_trace else None)
    if wants_operators:
        found = dataclasses.replace(found, operators=_runtimes_own(task, preparation) if own_kernels else operators)
    if setup.explain and is_first and not own_kernels:
        found = dataclasses.replace(found, held=_held(task, has_hooks))
    return found


def _runtimes_own(task: Task, preparation: Preparation) -> list[Operator]:
    """Profile with the runtime's own profiler, since torch's would see only the conversions around the call.

    Returns nothing for a cell that runs in parts, as parts keep no file that could be profiled.
    """
    if not preparation.is_loaded:
        return []
    runtime, inputs = task.recipe.runtime, task.model_call().tensors
    calls = hook(task.setup.mode, "operators")(runtime, preparation.folder / runtime.file, inputs, MOST_STEPS)
    return by_name(calls or [], MOST_STEPS)


def _held(task: Task, has_hooks: bool) -> Held | None:
    try:
        return held_at_peak(task, has_hooks)
    except (
        AttributeError,
        RuntimeError,
    ) as error:  # it reads torch's internals; if they move, the times are still good
        if error_kinds.is_out_of_memory(error):
            raise
        traceback.print_exc()
        return None
