"""Each cell's step time: the baseline's as measured, and the others' from their speedups, so that the two agree."""

import math
from statistics import median

from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import estimate, trimmed_mean
from runner.analysis.timing.ratios import Timings, in_calm_sets, log_ratio, log_time
from runner.records.results import StepTime
from runner.records.samples import CellSamples

NOTABLE_SHARE = 0.1
MAX_QUIET_MACHINE_TAIL = 0.15  # what an idle machine's delays can add to the total time


def step_times(
    cells: dict[str, CellSamples], timings: Timings, baseline: str, margin: float, is_noisy: bool
) -> dict[str, StepTime]:
    speedups = {cell: timings.ratio(cell, baseline, margin).estimate.centre for cell in timings.typical}
    # If a speedup by total time exceeds that by typical time, the baseline has slow steps, which belong in its mean.
    tails = [value - log_ratio(timings.typical, cell, baseline).estimate.centre for cell, value in speedups.items()]
    mean = log_time(timings.typical, baseline).centre + max(*tails, 0 if is_noisy else _own_tail(timings, baseline))
    # Where batches differ, a long step is more work, and no delay. A script's may, and its epoch is a total.
    has_epochs = any(one.between_epochs for one in cells[baseline].replicates)
    if cells[baseline].batches_differ or has_epochs or timings.is_for_throughput(*speedups):
        mean = log_time(timings.total, baseline).centre
    mean = timings.epochs.mean_step(baseline, mean)
    usual = log_time(timings.usual, baseline).centre
    found = {}
    for cell, speedup in speedups.items():
        centre = median if timings.patterns[cell] or timings.patterns[baseline] else trimmed_mean
        middle = math.exp(usual - log_ratio(timings.usual, cell, baseline, centre).estimate.centre)
        step = timings.epochs.usual_step(cell) or log_time(timings.usual, cell)
        value, low, high = step.exponentiated(rule.SHOWN)
        replicates = in_calm_sets(cells[cell].replicates)
        turns = (turn for one in replicates for turn in timings.counted(one, one.ran.steps_ms or one.turns_ms))
        ordered = sorted(step for turn in turns for step in turn)
        p90, p99 = (max(middle, ordered[math.ceil(share * len(ordered)) - 1]) for share in (0.9, 0.99))
        vouched = (None, None) if _has_only_means(cells[cell]) else (len(ordered), upper_bound(ordered, 0.99))
        mean_ms = math.exp(mean - speedup - timings.between_epochs(cell, baseline).centre)
        found[cell] = StepTime(middle, middle * low / value, middle * high / value, p90, p99, mean_ms, *vouched)
    return found


def upper_bound(ordered: list[float], share: float) -> float | None:
    """Return a distribution-free 95% upper bound of the quantile `share`, or None if the steps are too few."""
    from scipy.special import bdtrik

    if share ** len(ordered) > 1 - rule.SHOWN:
        return None
    return ordered[min(len(ordered) - 1, math.ceil(bdtrik(rule.SHOWN, len(ordered), share)))]


def _has_only_means(samples: CellSamples) -> bool:
    """Whether the samples are means of several steps and the single steps are missing, as in older stored sweeps."""
    facts = samples.facts
    return bool(facts and (facts.loader or len(facts.batch_sizes) > 1) and not samples.replicates[0].ran.steps_ms)


def left_out_ms(samples: CellSamples, step_ms: StepTime) -> float | None:
    """Return the longest step's time, if the reported mean leaves it out and it alone would add a tenth."""
    turns = (turn for one in samples.replicates for turn in (one.in_calm(one.lead_ins_ms), *one.in_calm(one.turns_ms)))
    steps = [step for turn in turns for step in turn]
    is_counted = step_ms.deciding > (1 + NOTABLE_SHARE) * step_ms.median
    is_notable = max(steps) > step_ms.deciding * max(NOTABLE_SHARE * len(steps), 1 / NOTABLE_SHARE)
    return max(steps) if is_notable and not is_counted else None


def _own_tail(timings: Timings, cell: str) -> float:
    """Return the log of total over typical time, if it is shown to exceed what a quiet machine adds, or else 0."""
    pairs = zip(timings.total[cell], timings.typical[cell], strict=True)
    tail = estimate([total.rounds[0] - sorted(typical.rounds)[len(typical.rounds) // 2] for total, typical in pairs])
    return tail.centre if tail.centre - tail.half_width(rule.SHOWN) > math.log1p(MAX_QUIET_MACHINE_TAIL) else 0.0
