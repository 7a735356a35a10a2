"""The table of the candidates that nothing beats in speed, loss and memory together."""

from runner.records.results import Best, Cell, Results
from runner.render.numbers import counted, megabytes, ratio, share
from runner.render.sweep import evaluation
from runner.render.sweep.blocks import Table

CAPTION = "Nothing beats these in speed, loss and memory together"


def table(results: Results) -> list[Table]:
    """No table if the winner is the only one."""
    best, cells = results.best, {cell.id: cell for cell in results.cells}
    assert best
    if len(best.trade_off) < 2:
        return []
    rows = []
    for option in best.trade_off:
        cell = cells[option.cell]
        speedup = best.speedup.value if best.speedup and cell.id == best.cell else option.speedup
        outcome = best.places.get(cell.id) or ("over the limit" if _is_over_a_limit(cell, best) else "")
        rows.append([cell.name, ratio(speedup), str(option.repeats), _loss(cell), megabytes(option.peak_mb), outcome])
    return [Table(["candidate", "speedup", "repeats", "loss", "MB", ""], rows, left=(0, 3, 5), caption=CAPTION)]


def _is_over_a_limit(cell: Cell, best: Best) -> bool:
    return cell.breaks_a_limit or best.lost_codes.get(cell.id) in ("over_latency_limit", "over_memory_limit")


def _loss(cell: Cell) -> str:
    if not cell.may_lose:
        return "none"
    if found := cell.evaluation:
        return f"{evaluation.drop(found)}, on {counted(found.rows, 'row')}"
    if cell.results_code == "not_evaluated":
        return "not evaluated"  # it was too slow to lead, and one element's deviation would only alarm
    return f"deviation {share(cell.deviation.error)}" if cell.deviation else "not known"
