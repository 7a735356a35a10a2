from runner.analysis import noise
from runner.records.results import Cell, Group

RANK = 8


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if group.conditions is None or not (causes := noise.causes(cell, group.conditions)):
        return None
    return (
        f"The machine was noisy: {' and '.join(causes)}. That widens intervals, and inflates absolute times.",
        "Run it again when the machine is quiet. `torch-matrix doctor` shows what it can resolve.",
    )
