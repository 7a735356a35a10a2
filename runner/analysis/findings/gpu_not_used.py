from runner.records.results import Cell, Group

RANK = 0


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not (reason := cell.environment.get("unused_gpu")):
        return None
    return (
        f"These are the CPU's times. This machine has a GPU that torch cannot use: {reason}.",
        "`torch-matrix doctor` shows the driver and torch's build. If you mean the CPU, add device=cpu.",
    )
