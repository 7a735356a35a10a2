"""What a cell costs before it is steady, and when that is paid back."""

import math
from statistics import fmean, median

from runner.records.results import Speedup
from runner.records.samples import JIT_CALLS, ReplicateSamples

MOST_FIRST_CALLS = 40


def first_calls_ms(replicates: list[ReplicateSamples]) -> list[float]:
    """Call by call, the median over the replicates. A short warm-up is continued by the replicate's turns."""
    count = min(MOST_FIRST_CALLS, max(len(replicate.calls_ms) for replicate in replicates))
    series = [[*one.calls_ms[:count], *(step for turn in one.turns_ms for step in turn[:count])] for one in replicates]
    return [median(calls[call] for calls in series if call < len(calls)) for call in range(count)]


def startup_ms(replicates: list[ReplicateSamples], cycle: int) -> float:
    """Preparation, plus what the warm-up calls took beyond steady ones."""

    def of(replicate: ReplicateSamples) -> float:
        warming = replicate.calls_ms[: max(replicate.settled_at or 0, JIT_CALLS * cycle)]
        steady_ms = median(map(median, replicate.turns_ms))
        return replicate.prepare_ms + max(0.0, len(warming) * (fmean(warming) - steady_ms))

    return median(map(of, replicates))


def break_even_steps(extra_startup_ms: float, baseline_step_ms: float, speedup: Speedup) -> int | None:
    """None unless the interval is above 1."""
    if speedup.low <= 1:
        return None
    return max(0, math.ceil(extra_startup_ms / (baseline_step_ms * (1 - 1 / speedup.value))))
