"""When does a step time settle, and does it stay settled?"""

import itertools
import math
from statistics import median

from runner.analysis.intervals import mean_interval
from runner.analysis.ratios import steps
from runner.records.samples import Replicate

TOLERANCE = 0.1
NOISE_ALLOWANCE = 3
JIT_CALLS = 3  # it profiles on one call and optimizes on the next, so a fast call among these proves nothing
DRIFT_LIMIT = 0.05


def settled_at(times: list[float]) -> int | None:
    """Index of the first steady call, if the later half of the calls is steady."""
    if len(times) < 2 * JIT_CALLS:
        return None
    half = len(times) // 2
    late = [math.log(time) for time in times[half:]]
    # From one call to the next, so that a trend does not pass for noise.
    noise = median(abs(b - a) for a, b in itertools.pairwise(late))
    tolerance = max(TOLERANCE, min(NOISE_ALLOWANCE * noise, 0.5))
    trend = median(late[len(late) // 2 :]) - median(late[: len(late) // 2])
    if abs(trend) > max(TOLERANCE, tolerance / math.sqrt(len(late) / 2)):
        return None
    level = median(late)
    is_off = [abs(math.log(time) - level) > tolerance for time in times]
    first = max((index + 1 for index in range(JIT_CALLS) if is_off[index]), default=0)
    return next(
        (index for index in range(first, half + 1) if not is_off[index] and sum(is_off[index : index + 3]) < 2), None
    )


def is_steady(replicates: list[Replicate]) -> bool:
    """The machine's drift goes either way. A cell's own goes the same way in every replicate."""
    if 2 * sum(replicate.settled_at is None for replicate in replicates) > len(replicates):
        return False
    drift = mean_interval([_drift(steps(replicate)) for replicate in replicates], [0] * len(replicates), 0.99)
    return abs(drift.centre) < max(DRIFT_LIMIT, drift.half_width)


def _drift(rounds: list[float]) -> float:
    third = max(1, len(rounds) // 3)
    return math.log(median(rounds[-third:]) / median(rounds[:third]))
