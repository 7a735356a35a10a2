from runner.records.results import Cell, Group

RANK = 6


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.device_nearly_full:
        return None
    return (
        "The GPU was nearly full with no other cell on it, so cuDNN may have taken slower algorithms.",
        "End other programs that hold its memory, or compare with a smaller batch_size.",
    )
