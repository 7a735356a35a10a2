"""Where the level of a noisy series changes. The loss is capped, so outliers make no level (Fearnhead and Rigaill)."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np

MIN_POINTS = 6
OUTLIER_DEVIATIONS = 3
MIN_STRETCH = 3  # fewer points may be outliers
PENALTY = 3  # times the logarithm of the number of points, as in the modified BIC
FEW_POINTS = 60  # the noise of a shorter series is less well known, so its penalty is no lower
MIN_NOISE = 0.005
MIN_CHANGE = 0.02
NOISE_PER_MEDIAN_STEP = 1.4826 / math.sqrt(2)  # of a normal distribution


@dataclass(frozen=True)
class Levels:
    starts: list[int]  # of each stretch but the first
    by_point: list[float]
    noise: float  # the standard deviation around a level


def find_levels(values: Sequence[float]) -> Levels:
    """Split a series into stretches of constant level. `values` are logarithms, so noise and changes are relative."""
    steps = [abs(b - a) for a, b in itertools.pairwise(values)]
    noise = max(MIN_NOISE, NOISE_PER_MEDIAN_STEP * median(steps or [0]))
    starts = _cheapest_starts(np.array(values), noise) if len(values) >= MIN_POINTS else []
    while True:
        stretches = [values[start:end] for start, end in itertools.pairwise([0, *starts, len(values)])]
        neighbours = itertools.pairwise(stretches)
        sizes = [abs(median(b) - median(a)) if min(len(a), len(b)) >= MIN_STRETCH else 0 for a, b in neighbours]
        if min(sizes, default=math.inf) >= MIN_CHANGE:
            return Levels(starts, [level for one in stretches for level in [median(one)] * len(one)], noise)
        del starts[sizes.index(min(sizes))]


def _cheapest_starts(values: np.ndarray, noise: float) -> list[int]:
    """Find the change points by Viterbi's algorithm, with the rounded values themselves as the candidate levels."""
    penalty = PENALTY * math.log(max(len(values), FEW_POINTS))
    levels = np.unique(np.round(values / noise, 1))
    losses = np.minimum((values[:, None] / noise - levels) ** 2, OUTLIER_DEVIATIONS**2)
    costs, switches = losses[0], []
    for loss in losses[1:]:
        switches.append((int(costs.argmin()), costs > costs.min() + penalty))
        costs = np.minimum(costs, costs.min() + penalty) + loss
    level = int(costs.argmin())
    starts: list[int] = []
    for index, (cheapest, has_switched) in reversed(list(enumerate(switches, 1))):
        if has_switched[level]:
            level, starts = cheapest, [index, *starts]
    return starts
