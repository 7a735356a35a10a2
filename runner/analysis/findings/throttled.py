from runner.records.results import Cell, Group

RANK = 7


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if group.conditions is None or not group.conditions.gpu_throttling:
        return None
    clocks = group.conditions.gpu_clocks_mhz
    span = f"; its clock ran from {clocks[0]} to {clocks[1]} MHz" if clocks else ""
    lowest = clocks[0] if clocks else "MHZ"
    return (
        f"The GPU was throttled ({', '.join(group.conditions.gpu_throttling)}){span}.",
        f"Lock a clock that it can hold:\nsudo nvidia-smi --lock-gpu-clocks={lowest},{lowest}",
    )
