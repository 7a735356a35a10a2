"""Was the machine noisy during a group's turns?"""

from runner.records.machine import Conditions
from runner.records.results import Cell

BUSY_SHARE = 0.15  # of the cores that we may run on
STEAL_SHARE = 0.03


def causes(cell: Cell, conditions: Conditions) -> list[str]:
    found = []
    cores = conditions.watched_cores or cell.environment.get("cores") or 1
    if conditions.crowded or (conditions.other_cores or 0) > BUSY_SHARE * cores:
        found.append(f"other processes kept {conditions.other_cores or 0:.1f} cores busy")
    if (conditions.steal_share or 0) > STEAL_SHARE:
        found.append(f"the hypervisor took {conditions.steal_share:.0%} of the CPU time")
    if conditions.gpu_busy_processes:
        others = "another process" if conditions.gpu_busy_processes == 1 else "other processes"
        found.append(f"{others} ran kernels on the GPU")
    return found
