"""An estimate and its uncertainty, from one number for each set of replicates."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from runner.records.grouping import grouped

UNBOUNDED = math.log(1e6)  # an interval that reaches further says no more than none
MOST_TRIMMED = 0.2  # at each end
OUTLIER_DEVIATIONS = 5
WINSORIZED_SHARE = 0.64  # of a normal distribution's standard deviation, after clipping a fifth at each end
BORROWED_FREEDOM = 2  # what the other cells' noise is worth; more gives false verdicts when the baseline is noisier
MOST_NOISE_BORROWED = 4  # times its own variance, so that one noisy cell does not blur the others


@dataclass(frozen=True)
class Estimate:
    centre: float
    errors: tuple[tuple[float, float], ...] = ()  # standard errors with their degrees of freedom; the widest counts
    is_extra_look: bool = False  # its sets were added because an earlier look was nearly decided
    is_crowded: bool = False  # it rests on sets in which other processes held the cores

    def half_width(self, confidence: float) -> float:
        return max((error * student(freedom, confidence) for error, freedom in self.errors), default=math.inf)

    def exponentiated(self, confidence: float, drift: float = 0) -> tuple[float, float, float]:
        """Convert an estimate of a logarithm to (value, low, high) on the linear scale."""
        reach = math.hypot(self.half_width(confidence), drift)
        if reach > UNBOUNDED:
            return math.exp(self.centre), 0, math.inf
        return math.exp(self.centre), math.exp(self.centre - reach), math.exp(self.centre + reach)

    def widened_by(self, other: "Estimate") -> "Estimate":
        """Add the error of an independent term. The degrees of freedom are Welch and Satterthwaite's."""
        more, its_freedom = other.errors[0]
        if not more:
            return self
        errors = []
        for error, freedom in self.errors:
            both = math.hypot(error, more)
            errors.append((both, both**4 / (error**4 / freedom + more**4 / its_freedom)))
        return dataclasses.replace(self, errors=tuple(errors))


def estimate(values: Sequence[float], templates: Sequence[int] | None = None, trims: bool = True) -> Estimate:
    """Estimate the mean with Student's error or, given outliers, the trimmed mean with Tukey and McLaughlin's.

    Forks of one template share its memory layout, which shifts their times alike. So where the templates' means lie
    further apart than chance explains, the error is computed from those means.
    """
    count = len(values)
    if count < 2:
        return Estimate(fmean(values))
    cut = _outliers(values) if trims else 0
    kept, clipped = sorted(values)[cut : count - cut], winsorized(values, cut)
    to_squared_error = (count - 1) / (len(kept) * (len(kept) - 1))
    errors = [(math.sqrt(variance(clipped) * to_squared_error), len(kept) - 1.0)]
    if templates and 1 < len(set(templates)) < count:
        between, freedom = _between_templates(clipped, templates)
        errors.append((math.sqrt(between * to_squared_error), max(1, (freedom + 1) * len(kept) / count - 1)))
    return Estimate(fmean(kept), tuple(errors))


def moderated(own: Estimate, others: Sequence[Estimate]) -> Estimate:
    """Shrink an estimate's variance towards that of others, which would equal it if all cells were alike in noise.

    This is Smyth's moderated t, with a guard for unequal cells: a variance is never lowered, and one that is above the
    others' gains fewer degrees of freedom.
    """

    def shrunk(kind: int, error: float, freedom: float) -> tuple[float, float]:
        rest = [other.errors[: kind + 1][-1] for other in others]  # with fewer sets, it may have only the first kind
        squared, prior = error**2, fmean(other**2 for other, _ in rest)
        borrowed = min(BORROWED_FREEDOM, sum(degrees for _, degrees in rest))
        if prior < squared:
            return error, freedom + borrowed * prior / squared
        total = freedom * squared + borrowed * min(prior, MOST_NOISE_BORROWED * squared)
        return math.sqrt(total / (freedom + borrowed)), freedom + borrowed

    errors = (shrunk(kind, *error) for kind, error in enumerate(own.errors))
    return dataclasses.replace(own, errors=tuple(errors)) if others else own


def trimmed_mean(values: Sequence[float]) -> float:
    """The mean without the lowest and highest fifth: nearly as robust as the median, and more precise."""
    cut = round(MOST_TRIMMED * len(values))
    return fmean(sorted(values)[cut : len(values) - cut])


@functools.lru_cache(1024)
def student(freedom: float, confidence: float) -> float:
    from scipy.special import stdtrit  # slow to import, and a refused command line never needs it

    return float(stdtrit(freedom, (1 + confidence) / 2))


def variance(values: Sequence[float]) -> float:
    """Sample variance. `statistics.variance` uses exact fractions, and takes fifty times as long."""
    centre = fmean(values)
    return sum((value - centre) ** 2 for value in values) / (len(values) - 1)


def _outliers(values: Sequence[float]) -> int:
    """Count the values to trim at each end. Needless trimming would cost two fifths of the degrees of freedom."""
    most = int(MOST_TRIMMED * len(values))
    deviations = max(OUTLIER_DEVIATIONS, student(len(values) - 2 * most - 1, 0.999))  # wider for few values
    middle, limit = median(values), deviations * math.sqrt(variance(winsorized(values, most))) / WINSORIZED_SHARE
    return min(most, max(sum(v > middle + limit for v in values), sum(v < middle - limit for v in values)))


def winsorized(values: Sequence[float], cut: int) -> list[float]:
    ordered = sorted(values)
    return [min(max(value, ordered[cut]), ordered[-1 - cut]) for value in values]


def _between_templates(values: list[float], templates: Sequence[int]) -> tuple[float, float]:
    """The variance that the templates' means imply for one value, and its degrees of freedom.

    The degrees of freedom range from values - 1, if the templates explain no variance, to templates - 1.
    """
    groups = grouped(zip(templates, values, strict=True))
    count, few = len(values), len(groups) - 1
    between = sum(len(own) * (fmean(own) - fmean(values)) ** 2 for own in groups.values()) / few
    within = sum((value - fmean(own)) ** 2 for own in groups.values() for value in own) / (count - len(groups))
    explained = math.sqrt(max(0.0, 1 - within / between)) if between else 0.0
    size = sum(len(own) ** 2 for own in groups.values()) / count
    imbalance = size * few / (count - size)  # 1 if every template has as many values
    return between * imbalance, 1 / (explained / few + (1 - explained) / (count - 1))
