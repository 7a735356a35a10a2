"""The best way in a group, and the best batch size. Groups did not take turns, so only clear gaps rank them."""

import dataclasses
import math
from collections.abc import Callable
from statistics import fmean

from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import Estimate, student
from runner.records.results import MACHINE_BUSY, Cell, Results, Speedup

NOT_SETTLED = "not settled"
Interval = tuple[float, float, float]  # low, value and high of a figure for which more is better


def best_way(cells: list[Cell]) -> Cell | None:
    """Return the fastest cell that is shown to beat the baseline, or else the baseline."""
    candidates = [cell for cell in cells if cell.step_ms and cell.verdict in (None, "faster")]
    return max(candidates, key=lambda cell: cell.relative_speed, default=None)


def likeliest_way(cells: list[Cell]) -> Cell | None:
    """Return `best_way`, unless that is the baseline and some cells are probably faster: then the fastest of them."""
    best, probable = best_way(cells), [cell for cell in cells if cell.outcome == "probably faster"]
    return max(probable, key=lambda cell: cell.relative_speed) if probable and best and not best.speedup else best


def winner(results: Results, cells: list[Cell]) -> Cell | None:
    """The cell of a group that every view presents as the best. None if the measurement names none."""
    if results.best:
        return next((cell for cell in cells if cell.id == results.best.cell and results.best.confirmed), None)
    compared = [cell for cell in cells if cell.speedup]
    if not compared or all(cell.outcome == MACHINE_BUSY for cell in compared) or differ_in_rows(cells):
        return None
    best = likeliest_way(cells)
    return None if best and not best.speedup and NOT_SETTLED in remarks(best, cells) else best


def differ_in_rows(cells: list[Cell]) -> bool:
    """Whether the steps have different sizes, so that the shortest is no win."""
    return len({cell.facts.rows for cell in cells if cell.samples_per_s and cell.facts}) > 1


def remarks(best: Cell, cells: list[Cell]) -> list[str]:
    """What qualifies a group's best way."""
    found = ["results differ"] if best.differs else []
    if best.results_code == "unchecked":
        found.append("not checked")
    elif best.is_doubtful and best.results_code != "differs":
        found.append("see its note")
    undecided = (cell.speedup for cell in cells if cell.verdict == "inconclusive" and cell is not best)
    if any(speedup and speedup.high > best.relative_speed for speedup in undecided):
        found.append(NOT_SETTLED)
    if best.stopped == "interrupted":
        found.append("partial")
    return found


def by_goal(results: Results) -> Results:
    """Restate a search's speedups in terms of its goal, for display. The winner gets the speedup that `best` claims."""
    if not (best := results.best) or not (working := [cell for cell in results.cells if cell.ok]):
        return results

    def speedup(cell: Cell) -> Speedup | None:
        own, rows = cell.speedup, cell.counted_rows / working[0].counted_rows
        if own and cell.id == best.cell and best.speedup and best.speedup.baseline == working[0].name:
            return best.speedup
        if own is None or rows == 1:
            return own
        freedom = max(1, cell.replicates - 1)  # the fewest that it can have, so the verdict errs towards doubt
        measured = math.sqrt(max(0, math.log(own.high / own.value) ** 2 - own.drift**2))
        error = measured / student(freedom, own.confidence)
        gain = Estimate(math.log(own.value * rows), ((error, freedom),), is_crowded=own.is_crowded)
        return rule.speedup(gain, own.baseline, cell.setup.measure.margin, own.confidence)

    return dataclasses.replace(results, cells=[dataclasses.replace(c, speedup=speedup(c)) for c in results.cells])


def geometric_mean(speedups: list[Speedup]) -> Speedup:
    """Return the geometric mean of separate groups' speedups, with no verdict.

    Its interval covers the measurement error, and says nothing of other models.
    """
    value = math.exp(fmean(math.log(one.value) for one in speedups))
    reach = math.exp(math.hypot(*(math.log(one.high / one.value) for one in speedups)) / len(speedups))
    return dataclasses.replace(speedups[0], value=value, low=value / reach, high=value * reach, verdict="inconclusive")


def leaders(cells: list[Cell], figure: Callable[[Cell], Interval]) -> list[Cell]:
    """Return the best cell by `figure`, followed by the cells whose intervals overlap the best one's."""
    ordered = sorted(cells, key=lambda cell: -figure(cell)[1])
    return [cell for cell in ordered if figure(cell)[2] >= figure(ordered[0])[0]]


def paired_speed(cell: Cell) -> Interval:
    """Steps a second over the baseline's. Among cells that took turns, this is surer than each one's own time."""
    return (cell.speedup.low, cell.speedup.value, cell.speedup.high) if cell.speedup else (1, 1, 1)


def steps_per_s(cell: Cell) -> Interval:
    assert cell.step_ms
    step = cell.step_ms
    value = 1000 / step.deciding
    return value * step.median / step.high, value, value * step.median / step.low if step.low else math.inf


def samples_per_s(cell: Cell) -> Interval:
    low, value, high = steps_per_s(cell)
    rows = (cell.samples_per_s or 0) / value
    return rows * low, rows * value, rows * high
