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


def speedup(log_ratio: Estimate, baseline: str, margin: float, confidence: float = SHOWN) -> Speedup:
    value, low, high = log_ratio.exponentiated(confidence)
    return Speedup(baseline, value, low, high, verdict(log_ratio, margin, confidence), confidence)


def verdict(log_ratio: Estimate, margin: float, shown: float = SHOWN) -> SpeedVerdict:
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
    return log_ratio.centre - log_ratio.half_width(bounding(log_ratio)) >= -math.log1p(margin)
