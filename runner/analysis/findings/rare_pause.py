from runner.records.results import Cell, Group

RANK = 1


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.left_out_ms:
        return None
    return (
        f"One step took {cell.left_out_ms:,.0f} ms. That is too rare to tell from a delay of the machine, so it was "
        "left out. If it is the model's own, the cell is slower than shown.",
        f"Longer replicates would show whether it returns. Add measure.set_ms={10 * cell.setup.measure.set_ms:g}",
    )
