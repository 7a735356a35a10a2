from runner.records.results import Cell, Group

RANK = 6
SMALLEST_SHARE = 0.1


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    is_tuned = cell.environment.get("variables", {}).keys() & {"MALLOC_TRIM_THRESHOLD_", "LD_PRELOAD"}
    if (cell.page_fault_share or 0) < SMALLEST_SHARE or is_tuned or "glibc" not in cell.environment.get("os", ""):
        return None
    return (
        f"{cell.page_fault_share:.0%} of the CPU time goes to page faults: malloc gives memory back after each step, "
        "and asks for it again. How much is each process's luck, which widens the intervals.",
        "Let it keep the memory, here and in production:\n"
        "export MALLOC_TRIM_THRESHOLD_=4000000000 MALLOC_MMAP_THRESHOLD_=33554432",
    )
