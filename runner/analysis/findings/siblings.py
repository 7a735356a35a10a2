"""Finding the cell that differs from another in one axis only."""

from runner.records.results import Cell


def sibling(cell: Cell, cells: list[Cell], axis: str, *values: object) -> Cell | None:
    """A working cell that differs from this one only in having one of `values` for `axis`."""
    wanted = [cell.axes | {axis: value} for value in values]
    return next((other for other in cells if other.ok and other.axes in wanted), None)
