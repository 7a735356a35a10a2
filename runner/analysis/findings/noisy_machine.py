from runner.records.results import Cell, Group

RANK = 8
BUSY_SHARE = 0.15  # of all cores
STEAL_SHARE = 0.03


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if group.conditions is None:
        return None
    conditions, causes = group.conditions, []
    if (conditions.other_cores or 0) > BUSY_SHARE * (cell.environment.get("cores") or 1):
        causes.append(f"other processes kept {conditions.other_cores:.1f} cores busy")
    if (conditions.steal_share or 0) > STEAL_SHARE:
        causes.append(f"the hypervisor took {conditions.steal_share:.0%} of the CPU time")
    if conditions.gpu_other_processes:
        causes.append(f"{conditions.gpu_other_processes} other processes were on the GPU")
    if not causes:
        return None
    return (
        f"The machine was noisy: {' and '.join(causes)}. Taking turns protects the speedups, not the absolute times.",
        "Run it again when the machine is quiet. `torch-matrix doctor` shows what it can resolve.",
    )
