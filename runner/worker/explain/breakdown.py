"""A timed replicate's step by module, operator and kind of memory. Hooks and profilers would disturb its timing."""

import dataclasses
import traceback
from pathlib import Path

from runner.records.explanation import Held
from runner.records.samples import Breakdown
from runner.worker import error_kinds
from runner.worker.explain.holdings import held_at_peak
from runner.worker.explain.layers import time_layers
from runner.worker.explain.operators import MOST_STEPS, profile_steps
from runner.worker.explain.steps import Steps
from runner.worker.timing.clock import Clock


def breakdown(steps: Steps, clock: Clock, trace: Path, is_first: bool) -> Breakdown:
    """Break a step down by module, operator and memory. Only a cell's first replicate does the trace and memory."""
    setup, found = steps.setup, Breakdown()
    if setup.layers and steps.runs_module_by_module and steps.has_usual_phases:
        found = time_layers(steps, clock)

    explains, saves_trace = setup.explain and is_first, setup.profile and is_first
    wants_operators = explains or (setup.layers and not found.layers)
    is_seen_by_torch = not setup.mode.traits.own_kernels
    operators = []
    if saves_trace or (wants_operators and is_seen_by_torch):
        operators = profile_steps(steps, clock, trace if saves_trace else None)
    if wants_operators:
        operators = operators if is_seen_by_torch else steps.operators_of_its_runtime(MOST_STEPS)
        found = dataclasses.replace(found, operators=operators)
    if explains and is_seen_by_torch:
        found = dataclasses.replace(found, held=_held(steps))
    return found


def _held(steps: Steps) -> Held | None:
    """This reads torch's internals. If they move, the times are still good."""
    try:
        return held_at_peak(steps)
    except (AttributeError, RuntimeError) as error:
        if error_kinds.is_out_of_memory(error):
            raise
        traceback.print_exc()
        return None
