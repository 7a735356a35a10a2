from runner.records.results import Cell, Group

RANK = 0


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.repeat_speedup:
        return None
    return (
        f"The model takes {cell.repeat_speedup:,.1f} times as long on a new input as on one that it has had. "
        "The timed steps repeat their inputs, so they are too fast.",
        "Turn off the model's cache of results while it is measured.",
    )
