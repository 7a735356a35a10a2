"""Was the machine noisy during a group's turns, and how wary must its intervals be?"""

from runner.records.machine import Conditions
from runner.records.results import Cell

BUSY_SHARE = 0.15  # of all cores
STEAL_SHARE = 0.03
WARINESS = 5  # a risk of 5% becomes 1%


def causes(cell: Cell, conditions: Conditions) -> list[str]:
    found = []
    if (conditions.other_cores or 0) > BUSY_SHARE * (cell.environment.get("cores") or 1):
        found.append(f"other processes kept {conditions.other_cores:.1f} cores busy")
    if (conditions.steal_share or 0) > STEAL_SHARE:
        found.append(f"the hypervisor took {conditions.steal_share:.0%} of the CPU time")
    if conditions.gpu_other_processes:
        found.append(f"{conditions.gpu_other_processes} other processes were on the GPU")
    return found


def raised(confidence: float, cell: Cell, conditions: Conditions) -> float:
    """Noise far above the margin leaves the interval as the only guard, and one in twenty would miss."""
    return 1 - (1 - confidence) / WARINESS if causes(cell, conditions) else confidence
