"""What more ranks gain, what synchronizing them costs, and whether one lags."""

from statistics import geometric_mean, median

from runner.analysis.explanation.breakdowns import AGREEMENT
from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import estimate
from runner.analysis.timing.ratios import Timings
from runner.records.results import Cell
from runner.records.samples import ReplicateSamples
from runner.records.together import Interval, Scaling

LAGGING = 1.1  # times the other ranks' median step


def scaling_of(cell: Cell, cells: list[Cell], replicates: list[ReplicateSamples], timings: Timings) -> Scaling | None:
    """Return how the cell scales over its ranks, or None with one rank. `cells` are its group's working cells."""
    ranks = cell.setup.ranks or 1
    if ranks == 1:
        return None
    alike = [other for other in cells if other.axes | {"ranks": ranks} == cell.axes and (other.setup.ranks or 1) == 1]
    efficiency, one = None, max(alike, key=lambda other: other.setup.ranks or 0, default=None)
    if one and not (cell.facts and (cell.facts.weights_apart or cell.facts.same_rows)):
        margin = cell.setup.measure.margin
        gain = rule.speedup(timings.speedup(cell.id, one.id, margin), one.name, margin)
        if not gain.is_crowded:
            efficiency = Interval(gain.value / ranks, gain.low / ranks, gain.high / ranks)
    apart = [replicate for replicate in replicates if replicate.ran.apart_ms]
    # A geometric mean, in which a slow core that the ranks had in turn cancels out.
    by_rank = [[geometric_mean(own) for own in zip(*replicate.ran.apart_ms, strict=True)] for replicate in apart]
    return Scaling(
        efficiency,
        one.name if one else None,
        _synchronizing_ms(apart) if len(apart) > 1 else None,  # one process gives no interval
        [median(own) for own in zip(*by_rank, strict=True)],
        _lagging_rank(by_rank),
    )


def _synchronizing_ms(replicates: list[ReplicateSamples]) -> Interval:
    added = [median(map(median, one.in_calm(one.turns_ms))) - median(map(max, one.ran.apart_ms)) for one in replicates]
    found = estimate(added)
    reach = found.half_width(rule.SHOWN)
    return Interval(found.centre, found.centre - reach, found.centre + reach)


def _lagging_rank(by_replicate: list[list[float]]) -> int | None:
    """Return a rank that is well behind the others in the median replicate, and behind in at least four of five."""
    for rank in range(len(by_replicate[0]) if len(by_replicate) > 1 else 0):
        ratios = [steps_ms[rank] / median(steps_ms[:rank] + steps_ms[rank + 1 :]) for steps_ms in by_replicate]
        if median(ratios) > LAGGING and sum(ratio > 1 for ratio in ratios) >= AGREEMENT * len(ratios):
            return rank
    return None
