"""Confidence intervals over numbers, one for each set of replicates."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance

CONFIDENCE = 0.95
TRIMMED_SHARE = 0.2  # at each end


@dataclass(frozen=True)
class Interval:
    centre: float
    half_width: float

    def exponentiated(self) -> tuple[float, float, float]:
        """Value, low and high, for an interval of logarithms."""
        reach = min(self.half_width, 50)  # stays a number that JSON can hold
        return math.exp(self.centre), math.exp(self.centre - reach), math.exp(self.centre + reach)


def mean_interval(values: Sequence[float], templates: Sequence[int], confidence: float = CONFIDENCE) -> Interval:
    """The trimmed mean with Tukey and McLaughlin's interval or, if that is wider, one over the templates.

    Trimmed, because now and then one process is unlucky by tens of per cent. Over the templates, because forks
    share their template's luck, so that values from one template are not independent.
    """
    count = len(values)
    if count < 2:
        return Interval(fmean(values), math.inf)
    cut = int(TRIMMED_SHARE * count)
    kept = sorted(values)[cut : count - cut]
    winsorized = [min(max(value, kept[0]), kept[-1]) for value in values]
    to_squared_error = (count - 1) / (len(kept) * (len(kept) - 1))
    half_width = _student(len(kept) - 1, confidence) * math.sqrt(variance(winsorized) * to_squared_error)

    by_template = defaultdict(list)
    for value, template in zip(winsorized, templates, strict=True):
        by_template[template].append(value)
    if (freedom := len(by_template) - 1) > 0:
        between = sum(len(own) * (fmean(own) - fmean(winsorized)) ** 2 for own in by_template.values()) / freedom
        half_width = max(half_width, _student(freedom, confidence) * math.sqrt(between * to_squared_error))
    return Interval(fmean(kept), half_width)


def verdict(value: float, low: float, high: float, margin: float) -> str:
    faster, slower = 1 + margin, 1 / (1 + margin)
    if low > 1 and value > faster:
        return "faster"
    if high < 1 and value < slower:
        return "slower"
    return "same" if slower <= low and high <= faster else "inconclusive"


def _student(freedom: int, confidence: float) -> float:
    from scipy.special import stdtrit  # slow to import, and a refused command line never needs it

    return float(stdtrit(freedom, (1 + confidence) / 2))
