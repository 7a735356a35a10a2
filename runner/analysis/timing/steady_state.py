"""When a step time settles, whether it stays settled, what a cell costs until then, and when that is paid back."""

import itertools
import math
from statistics import median

from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import estimate
from runner.analysis.timing.ratios import Series
from runner.records.results import Speedup
from runner.records.samples import JIT_CALLS, ReplicateSamples

TOLERANCE = 0.1
NOISE_ALLOWANCE = 3
DRIFT_LIMIT = 0.05
MOST_FIRST_CALLS = 40


def settled_at(times: list[float]) -> int | None:
    """Index of the first steady call, if the later half of the calls is steady."""
    if len(times) < 2 * JIT_CALLS:
        return None
    half = len(times) // 2
    late = [math.log(time) for time in times[half:]]
    # Measure noise between consecutive calls, so that a trend does not pass for noise.
    noise = median(abs(b - a) for a, b in itertools.pairwise(late))
    tolerance = max(TOLERANCE, min(NOISE_ALLOWANCE * noise, 0.5))
    trend = median(late[len(late) // 2 :]) - median(late[: len(late) // 2])
    if abs(trend) > max(TOLERANCE, tolerance / math.sqrt(len(late) / 2)):
        return None
    level = median(late)
    is_off = [abs(math.log(time) - level) > tolerance for time in times]
    first = max((index + 1 for index in range(JIT_CALLS) if is_off[index]), default=0)
    steady = (index for index in range(first, half + 1) if not is_off[index] and sum(is_off[index : index + 3]) < 2)
    return next(steady, None)


def agreed_drift(replicates: list[Series]) -> float | None:
    """The relative change from the first third of the turns to the last, if it has one sign in all replicates."""
    drifts = [_drift(series.rounds) for series in replicates]
    found = estimate(drifts)
    is_agreed = min(drifts) * max(drifts) > 0 and abs(found.centre) > max(DRIFT_LIMIT, found.half_width(rule.DECIDING))
    return math.expm1(found.centre) if is_agreed else None


def is_steady(replicates: list[ReplicateSamples], drift: float | None) -> bool | None:
    """Whether the step time was steady. None if the warm-up was too noisy to tell, and the turns show no drift."""
    if drift is not None:
        return False
    return True if 2 * sum(replicate.settled_at is None for replicate in replicates) <= len(replicates) else None


def first_calls_ms(replicates: list[ReplicateSamples]) -> list[float]:
    """Return each first call's median time over the replicates. A short warm-up is continued by the timed steps."""
    count = min(MOST_FIRST_CALLS, max(len(replicate.calls_ms) for replicate in replicates))
    series = [[*one.calls_ms[:count], *(step for turn in one.turns_ms for step in turn[:count])] for one in replicates]
    return [median(calls[call] for calls in series if call < len(calls)) for call in range(count)]


def startup_ms(replicates: list[ReplicateSamples], cycle: int) -> float:
    """Preparation, plus what the warm-up calls took beyond steady ones."""

    def of(replicate: ReplicateSamples) -> float:
        warming = replicate.calls_ms[: max(replicate.settled_at or 0, JIT_CALLS * cycle)]
        steady_ms = median(map(median, replicate.in_calm(replicate.turns_ms)))
        calls = warming, replicate.ran.starting_ms
        return replicate.prepare_ms + sum(max(0.0, sum(own) - len(own) * steady_ms) for own in calls)

    return median(map(of, replicates))


def break_even_steps(extra_startup_ms: float, baseline_step_ms: float, speedup: Speedup) -> int | None:
    """Return the steps that pay off the extra start-up, or None unless the speedup's interval is above 1."""
    if speedup.low <= 1 or speedup.is_crowded:
        return None
    return max(0, math.ceil(extra_startup_ms / (baseline_step_ms * (1 - 1 / speedup.value))))


def _drift(log_times: list[float]) -> float:
    third = max(1, len(log_times) // 3)
    return median(log_times[-third:]) - median(log_times[:third])
