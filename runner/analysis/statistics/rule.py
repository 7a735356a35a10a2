"""The one rule for intervals, verdicts and stopping.

The interval that is shown is always the 95% one. `faster` and `slower` need a far stricter one, whatever the machine
was doing, since noise that no monitor sees would otherwise give a false verdict in one comparison of twenty. Within its
budget a group stops when that deciding interval is narrow enough, and never because a difference shows. Overtime does
depend on what shows, so the look at the budget and the two extra ones share the chance of a false verdict.
"""

import math

from runner.analysis.statistics.intervals import Estimate
from runner.records.results import Speedup, SpeedVerdict

SHOWN = 0.95
DECIDING = 0.998  # over all looks
FIRST_LOOK, EXTRA_LOOK = 0.999, 0.9995
BOUNDING_AT_EXTRA_LOOK = 0.99  # in place of SHOWN, for `same` and for passing a gate
# A machine has faster and slower minutes, which suit some ways better than others, and a calm minute does not show it.
# So an interval reaches further, by a share of the logarithm beyond the margin. That never carries it across 1, and so
# has no part in a verdict. docs/method.md has the measurements behind these.
DRIFT_SHARE, LARGEST_DRIFT = 0.2, 0.08


def speedup(log_ratio: Estimate, baseline: str, margin: float, confidence: float = SHOWN) -> Speedup:
    drift = min(DRIFT_SHARE * max(0, abs(log_ratio.centre) - math.log1p(margin)), LARGEST_DRIFT)
    value, low, high = log_ratio.exponentiated(confidence, drift)
    found = verdict(log_ratio, margin, confidence)
    return Speedup(baseline, value, low, high, found, confidence, drift, log_ratio.is_crowded)


def verdict(log_ratio: Estimate, margin: float, shown: float = SHOWN) -> SpeedVerdict:
    if log_ratio.is_crowded:
        return "inconclusive"
    distance, deciding = abs(log_ratio.centre), max(shown, EXTRA_LOOK if log_ratio.is_extra_look else FIRST_LOOK)
    if distance > max(math.log1p(margin), log_ratio.half_width(deciding)):
        return "faster" if log_ratio.centre > 0 else "slower"
    return "same" if distance + log_ratio.half_width(bounding(log_ratio)) <= math.log1p(margin) else "inconclusive"


def bounding(log_ratio: Estimate) -> float:
    """The confidence with which a difference must be shown to lie within the margin."""
    return BOUNDING_AT_EXTRA_LOOK if log_ratio.is_extra_look else SHOWN


def is_precise(log_ratio: Estimate, margin: float) -> bool:
    return log_ratio.half_width(DECIDING) <= math.log1p(margin / 2)


def gate_confidence(comparisons: int) -> float:
    """Return the Bonferroni-corrected confidence. Among many comparisons, one would otherwise look slower by chance."""
    return 1 - (1 - SHOWN) / max(1, comparisons)


def rules_out_slowdown(log_ratio: Estimate, margin: float) -> bool:
    # No Bonferroni correction here: a gate passes only if every comparison does.
    low = log_ratio.centre - log_ratio.half_width(bounding(log_ratio))
    return low >= -math.log1p(margin) and not log_ratio.is_crowded
