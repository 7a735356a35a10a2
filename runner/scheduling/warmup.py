"""Warming up: a fresh replicate until its step time has settled, and the caches at the start of each turn."""

import math
from dataclasses import dataclass
from statistics import median

from runner.analysis.timing.ratios import COLD_FACTOR
from runner.analysis.timing.steady_state import TOLERANCE, settled_at
from runner.records.protocol import Replicate
from runner.records.samples import JIT_CALLS, CellSamples, ReplicateSamples
from runner.records.setup import LONG_STEP_MS, Effort

SHORT_STEP = 0.5  # of a turn
NEVER_COLD_MS = 200  # filling the caches takes a few ms
OBSERVED_CYCLES = 5
FIRST_OBSERVED_TURNS = 4  # a cell's first replicate is watched at least this long


@dataclass(frozen=True)
class Warmup:
    calls_ms: list[float]
    settled_at: int | None
    calls_needed: int | None
    cycle_ms: float  # the steady time of one call for each batch size


def warm_up(replicate: Replicate, first_ms: list[float], effort: Effort, earlier: ReplicateSamples | None) -> Warmup:
    """Call the replicate until its step time settles.

    `earlier` is the cell's previous replicate. If that one settled, it shows how many calls are needed.
    """
    cycle, calls = len(first_ms), list(first_ms)

    def cycles() -> list[float]:
        return [sum(calls[start : start + cycle]) for start in range(0, len(calls), cycle)]

    known = earlier.calls_needed if earlier else None
    # Twice what `earlier` needed after its first call, since processes differ, and `settled_at` lets a slow trend pass.
    count = max(cycle, (effort.warmup_calls - 1) * cycle, 2 * ((known or 0) - cycle))
    calls += replicate.calls(count, duration_ms=0)
    # A replicate makes extra calls by itself while its heap grows, so those are left out of `calls_needed`.
    grown_at = len(calls) if len(calls) > cycle + count else 0

    def needed(settled: int) -> int:
        return cycle * (min(settled, JIT_CALLS - 1) if settled * cycle <= grown_at else settled)

    if known is not None:
        if OBSERVED_CYCLES * cycles()[-1] <= effort.turn_ms:  # more calls cost next to nothing
            calls += replicate.calls(OBSERVED_CYCLES * cycle, duration_ms=effort.turn_ms / 2)
        if (settled := settled_at(cycles())) is None:
            return Warmup(calls, max(known, grown_at), known, min(cycles()[-2:]))
        # One noisy warm-up must not lengthen all the later ones.
        return Warmup(calls, settled * cycle, min(known, needed(settled)), min(cycles()[-2:]))

    started, is_long = len(calls), min(cycles()) > LONG_STEP_MS
    patience = 1 / FIRST_OBSERVED_TURNS if earlier else 1  # less, if `earlier` never settled
    observed_ms, limit_ms = patience * FIRST_OBSERVED_TURNS * effort.turn_ms, patience * effort.warmup_s * 1000
    calls += replicate.calls(count=(3 if is_long else OBSERVED_CYCLES) * cycle, duration_ms=observed_ms)
    while (settled := settled_at(cycles())) is None and (left_ms := limit_ms - sum(calls[started:])) > 0:
        calls += replicate.calls(count=cycle, duration_ms=min(left_ms, sum(calls[started:]) / 2))
    if settled is None:
        return Warmup(calls, None, None, median(cycles()[-3:]))
    return Warmup(calls, settled * cycle, needed(settled), median(cycles()[-3:]))


def warm_up_briefly(replicate: Replicate, first_ms: float, earlier: ReplicateSamples | None) -> Warmup:
    """For long steps in little time: call until one is no faster, and in later replicates as often as that took."""
    calls = [first_ms]
    if earlier and earlier.calls_needed is not None:
        calls += replicate.calls(earlier.calls_needed - 1, 0) if earlier.calls_needed > 1 else []
        return Warmup(calls, earlier.calls_needed, earlier.calls_needed, calls[-1])
    while len(calls) < 2 * JIT_CALLS:
        calls += replicate.calls(1, 0)
        if math.log(calls[-2] / calls[-1]) < TOLERANCE:
            return Warmup(calls, len(calls) - 2, len(calls) - 2, calls[-1])
    return Warmup(calls, None, None, median(calls[-3:]))


def may_start_cold(cell: CellSamples) -> bool:
    """Whether a turn's first step may be slower, since the other replicates' turns have emptied the caches."""
    turns = (pair for one in cell.replicates for pair in zip(one.lead_ins_ms, one.turns_ms, strict=False))
    ratios = [lead_in_ms / median(steps_ms) for lead_in_ms, steps_ms in turns]
    return not ratios or median(ratios) > COLD_FACTOR


def needs_lead_in(any_cold: bool, shortest_step_ms: float, turn_ms: float, on_accelerator: bool) -> bool:
    """Whether turns open with a step that only warms the caches. It is decided per heat, so cells are timed alike."""
    if on_accelerator:
        return shortest_step_ms < turn_ms
    # Short steps leave room for a lead-in. With longer steps it halves the samples, so it is kept only for cold cells.
    return shortest_step_ms < SHORT_STEP * turn_ms or (any_cold and shortest_step_ms < NEVER_COLD_MS)
