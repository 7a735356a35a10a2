"""The best way in a group, and the best batch size. Groups did not take turns, so only clear gaps rank them."""

from collections.abc import Callable

from runner.records.results import Cell

Interval = tuple[float, float, float]  # low, value and high of a figure for which more is better


def best_way(cells: list[Cell]) -> Cell | None:
    """The fastest of those that are shown to beat the baseline, or else the baseline."""
    candidates = [cell for cell in cells if cell.step_ms and cell.verdict in (None, "faster")]
    return max(candidates, key=lambda cell: cell.relative_speed, default=None)


def leaders(cells: list[Cell], figure: Callable[[Cell], Interval]) -> list[Cell]:
    """The best cell, and then those whose intervals reach its own."""
    ordered = sorted(cells, key=lambda cell: -figure(cell)[1])
    return [cell for cell in ordered if figure(cell)[2] >= figure(ordered[0])[0]]


def steps_per_s(cell: Cell) -> Interval:
    assert cell.step_ms
    step = cell.step_ms
    value = 1000 / step.deciding
    return value * step.median / step.high, value, value * step.median / step.low


def samples_per_s(cell: Cell) -> Interval:
    low, value, high = steps_per_s(cell)
    rows = (cell.samples_per_s or 0) / value
    return rows * low, rows * value, rows * high
