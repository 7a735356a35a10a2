"""Which cells go on beyond their group's budget, because a little more time would settle a comparison."""

import math

from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import Estimate
from runner.analysis.timing.ratios import Timings
from runner.records.samples import CellSamples
from runner.records.setup import Effort

# The extra looks come at these multiples of the sets that the budget gave. `rule`'s confidence levels allow for two.
MIDWAY, LONGEST_OVERTIME = 1.5, 2


def has_begun(cells: dict[str, CellSamples]) -> bool:
    return any(cell.overtime_from for cell in cells.values())


def going_on(cells: dict[str, CellSamples], sets: int, effort: Effort) -> list[str]:
    """Return the cells that get another set, not counting the baseline, which is the first of `cells`."""
    baseline, *others = cells
    in_budget = max(cell.overtime_from or 0 for cell in cells.values()) or sets
    last = min(effort.max_sets, LONGEST_OVERTIME * in_budget)
    if sets >= last or not effort.overtime:
        return []
    still_in = [cell for cell in others if cells[cell].replicates[-1].set == sets - 1]
    if sets not in (in_budget, math.ceil(MIDWAY * in_budget)):
        return still_in
    timings, margin = Timings(cells), effort.margin
    return [cell for cell in still_in if would_settle(timings.speedup(cell, baseline, margin), last / sets, margin)]


def would_settle(found: Estimate, growth: float, margin: float) -> bool:
    """Whether an inconclusive comparison leans one way, or would be settled by `growth` times as many such sets."""
    if found.is_crowded:
        return False
    errors = tuple((error / math.sqrt(growth), (freedom + 1) * growth - 1) for error, freedom in found.errors)
    leans = abs(found.centre) > max(math.log1p(margin), found.half_width(rule.SHOWN))
    then = rule.verdict(Estimate(found.centre, errors, is_extra_look=True), margin)
    return rule.verdict(found, margin) == "inconclusive" and (leans or then != "inconclusive")
