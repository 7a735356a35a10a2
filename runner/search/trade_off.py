"""The candidates that nothing beats in speed, loss and memory together."""

import math

from runner.records.results import Best, Cell, Option

SAME_MEMORY = 1.05  # peaks differ this much from process to process
# Its results are unknown, or it could not be used whatever the limits are.
NO_OPTION = ("unchecked", "no_check", "unfit", "other_work", "not_compared", "no_deviation", "weak_evidence")


def unbeaten(timed: list[Cell], best: Best) -> list[Option]:
    """Choose among cells that all have times, the baseline first. The fastest comes first, and the winner is kept."""
    baseline = timed[0]
    known = [cell for cell in timed if not (cell.results_code in NO_OPTION or cell.unfit or _is_uncompared(cell))]
    kept: list[Cell] = []
    for cell in sorted(known, key=lambda cell: -cell.merit(baseline) * (_lead(cell) if cell.id == best.cell else 1)):
        if cell.id == best.cell or not any(_is_as_good(faster, cell) for faster in kept):
            kept.append(cell)
    return [Option(cell.id, cell.merit(baseline), cell.replicates, cell.peak_mb) for cell in kept]


def _lead(winner: Cell) -> float:
    """What is ahead of the winner by less than the margin is not faster."""
    return 1 + winner.setup.measure.margin


def _is_uncompared(cell: Cell) -> bool:
    return cell.not_compared is not None and cell.results_code != "only_random" and not cell.evaluation


def _is_as_good(faster: Cell, cell: Cell) -> bool:
    takes_no_more = (faster.peak_mb or 0) <= SAME_MEMORY * (cell.peak_mb or math.inf)
    return takes_no_more and _loses_no_more(faster, cell)


def _loses_no_more(cell: Cell, other: Cell) -> bool:
    """By the metric where both have one, and else by the deviation. Only an exact way is as good as an exact way."""
    if not (cell.may_lose and other.may_lose):
        return not cell.may_lose
    if cell.evaluation and other.evaluation:
        return cell.evaluation.drop <= other.evaluation.drop
    return bool(cell.deviation and other.deviation and cell.deviation.error <= other.deviation.error)
