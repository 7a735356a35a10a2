"""How many rounds a set should have: Kalibera and Jones's trade-off between more processes and more rounds."""

import math
from dataclasses import dataclass
from statistics import median

from runner.analysis.effort.overtime import LONGEST_OVERTIME
from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import BORROWED_FREEDOM, student, trimmed_mean, variance
from runner.analysis.timing.ratios import Measure, Timings, log_time, paired_rounds
from runner.records.samples import CellSamples
from runner.records.setup import Effort

# The variance between sets over the variance between rounds: its value until it is measured, and its lower bound.
USUAL_SHARE, SMALLEST_SHARE = 0.02, 0.005
MIN_SETS_FOR_VARIANCE = 4
CENTRE_ERROR_PER_MAD = 1.1 * 1.48  # a trimmed mean's standard error over the median absolute deviation
LEAST_SHARE_IN_TURNS = 0.5
NEARLY_AS_NARROW = 1.06
# Sets never get shorter than this, or no replicate would run long enough to pay a periodic cost.
FEWEST_ROUNDS_OF_ONE_STEP, FEWEST_ROUNDS_OF_MANY = 15, 8


@dataclass(frozen=True)
class HeatCost:
    """What a heat costs, as measured in its first rounds."""

    cells: int
    start_s: float  # building and warming its replicates up, without what is done only once
    round_s: float
    step_ms: float  # the mean over its cells
    is_crowded: bool = False


def assess(cells: dict[str, CellSamples], margin: float) -> tuple[bool, float]:
    """Return whether every speedup over the first cell, or a lone cell's time, is precise, and `_between_share`."""
    timings, (baseline, *others) = Timings(cells), cells
    estimates = [timings.speedup(cell, baseline, margin) for cell in others]
    is_precise = all(rule.is_precise(one, margin) for one in estimates or [log_time(timings.typical, baseline)])
    return is_precise, _between_share(timings.typical, baseline, others)


def _between_share(typical: Measure, baseline: str, others: list[str]) -> float:
    """Return the ratio of between-set to between-round variance, as a median over the speedups, for `best_rounds`."""
    shares = []
    for cell in others:
        sets = paired_rounds(typical[cell], typical[baseline])
        deviations = [abs(ratio - middle) for rounds in sets for middle in [median(rounds)] for ratio in rounds]
        if len(sets) >= MIN_SETS_FOR_VARIANCE and (within := (CENTRE_ERROR_PER_MAD * median(deviations)) ** 2):
            shares.append(variance([trimmed_mean(rounds) for rounds in sets]) / within - 1 / median(map(len, sets)))
    return max(SMALLEST_SHARE, median(shares)) if shares else USUAL_SHARE


def best_rounds(cost: HeatCost, budget_s: float, share: float | None, effort: Effort) -> int:
    """Choose the rounds per set: for the fewest sets that nearly minimize the deciding interval within the budget."""

    def rounds_for(sets: int) -> float:
        return (budget_s / sets - cost.start_s) / cost.round_s

    def half_width(sets: int) -> float:
        freedom = sets - 1 + (BORROWED_FREEDOM if cost.cells > 2 else 0)
        return student(freedom, rule.DECIDING) * math.sqrt(((share or USUAL_SHARE) + 1 / rounds_for(sets)) / sets)

    fewest = max(2, min(effort.min_sets, effort.max_sets))
    # Timed turns get at least this share of the budget, even where processes are slow to start.
    least = LEAST_SHARE_IN_TURNS * budget_s / fewest / cost.round_s
    if rounds_for(fewest) <= max(1, least):
        return round(least)
    life = FEWEST_ROUNDS_OF_MANY if cost.step_ms < effort.turn_ms / 4 else FEWEST_ROUNDS_OF_ONE_STEP
    possible = range(fewest, max(fewest, effort.max_sets // LONGEST_OVERTIME) + 1)
    widths = {sets: half_width(sets) for sets in possible if sets == fewest or rounds_for(sets) >= life}
    return round(rounds_for(min(sets for sets in widths if widths[sets] <= NEARLY_AS_NARROW * min(widths.values()))))
