"""Which modules are worth keeping in float."""

from runner.records.explanation import ROOT
from runner.records.results import Cell
from runner.records.setup import as_list

FEW = 3
STANDS_OUT = 0.25  # of the worst module's error


def can_spare(cell: Cell) -> bool:
    """Whether keeping more modules in float can help the cell. False if nothing would be left to quantize."""
    setup, count = cell.setup, len(to_spare(cell)) - len(as_list(cell.setup.keep_float))
    has_one_precision = "precision" in setup.lossy_axes and "precision" in setup.mode.traits.applies
    leaves_some = count < len(cell.layer_errors) or setup.lossy_axes.keys() != {"quantize"}
    return setup.has_lossy_layers and not has_one_precision and count > 0 and leaves_some


def standing_out(cell: Cell) -> list[str]:
    """The modules with an error near the worst one's."""
    return [one.module for one in cell.layer_errors if one.error >= STANDS_OUT * cell.layer_errors[0].error]


def to_spare(cell: Cell, count: int | None = None) -> list[str]:
    """Return `keep_float` with the worst modules added: `count` of them, or by default the few that stand out."""
    worst = [one.module for one in cell.layer_errors] if count else standing_out(cell)
    return [*as_list(cell.setup.keep_float), *[name for name in worst if name != ROOT][: count or FEW]]
