from runner.analysis.siblings import sibling
from runner.records.results import Cell, Group

RANK = 6
SMALLEST_SHARE = 0.1
FEWEST_FAULTS = 256  # malloc keeps less than a megabyte in any case
STEADY_SETTINGS = "export MALLOC_TRIM_THRESHOLD_=100000000000 MALLOC_MMAP_MAX_=0"


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    cost = cell.facts and cell.facts.allocator_cost
    if cost and cost.share >= SMALLEST_SHARE and cost.page_faults >= FEWEST_FAULTS:
        return (
            f"Your program may get the system's allocator, which can give memory back after every step. Here such a "
            f"step took {cost.share:.0%} longer, for {cost.page_faults:,} page faults.",
            f"To get the times shown here, let malloc keep its memory:\n{STEADY_SETTINGS}",
        )
    is_tuned = cell.environment.get("variables", {}).keys() & {"MALLOC_TRIM_THRESHOLD_", "LD_PRELOAD"}
    if cell.axes.get("allocator") == "steady" or is_tuned or "glibc" not in cell.environment.get("os", ""):
        return None
    if (cell.page_fault_share or 0) < SMALLEST_SHARE:
        return None
    steady = sibling(cell, cells, "allocator", "steady")
    gain = f" With allocator=steady it takes {steady.step_ms.deciding:.3g} ms." if steady and steady.step_ms else ""
    return (
        f"{cell.page_fault_share:.0%} of the CPU time goes to page faults: malloc gives memory back after each step, "
        f"and asks for it again. That varies between processes, which widens the intervals.{gain}",
        f"Let it keep the memory, here and in production:\n{STEADY_SETTINGS}",
    )
