"""Confidence intervals over numbers, one for each set of replicates."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Interval:
    centre: float
    half_width: float

    def exponentiated(self) -> tuple[float, float, float]:
        """Value, low and high, for an interval of logarithms."""
        reach = min(self.half_width, 50)  # stays a number that JSON can hold
        return math.exp(self.centre), math.exp(self.centre - reach), math.exp(self.centre + reach)


def mean_interval(values: Sequence[float], templates: Sequence[int], confidence: float = CONFIDENCE) -> Interval:
    """Student's interval over the values or, if that is wider, over the templates that they came from.

    Forks share their template's luck, so values from one template are not independent.
    """
    centre, count = fmean(values), len(values)
    if count < 2:
        return Interval(centre, math.inf)
    half_width = _student(count - 1, confidence) * stdev(values) / math.sqrt(count)
    by_template = defaultdict(list)
    for value, template in zip(values, templates, strict=True):
        by_template[template].append(value)
    if (freedom := len(by_template) - 1) > 0:
        between = sum(len(own) * (fmean(own) - centre) ** 2 for own in by_template.values()) / freedom
        half_width = max(half_width, _student(freedom, confidence) * math.sqrt(between / count))
    return Interval(centre, half_width)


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
