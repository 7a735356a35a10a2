"""Which modules are worth keeping in float."""

from runner.records.explanation import ROOT
from runner.records.results import Cell

FEW = 3
STANDS_OUT = 0.25  # of the worst module's error


def can_spare(cell: Cell) -> bool:
    setup = cell.setup
    has_one_precision = "precision" in setup.lossy_axes and "precision" in setup.mode.traits.applies
    return setup.has_lossy_layers and not has_one_precision and any(one.module != ROOT for one in cell.layer_errors)


def standing_out(cell: Cell) -> int:
    """How many modules have an error near the worst one's."""
    return sum(one.error >= STANDS_OUT * cell.layer_errors[0].error for one in cell.layer_errors)


def to_spare(cell: Cell, count: int | None = None) -> list[str]:
    """The value of `keep_float` that adds the worst modules: so many, or else the few that stand out."""
    kept = cell.setup.keep_float or []
    worst = [one.module for one in cell.layer_errors if one.module != ROOT][: count or min(FEW, standing_out(cell))]
    return [*([kept] if isinstance(kept, str) else kept), *worst]
