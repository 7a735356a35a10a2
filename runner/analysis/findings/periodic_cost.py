from runner.analysis import noise
from runner.records.results import Cell, Group

RANK = 1
SMALLEST_SHARE = 0.05


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    step = cell.step_ms
    if not step or step.deciding < (1 + SMALLEST_SHARE) * step.median:
        return None
    if not cell.period and group.conditions and noise.causes(cell, group.conditions):
        return None  # the other load may hit this cell harder than the rest
    when = f"Once in {cell.period:,} calls" if cell.period else "Now and then"
    return (
        f"{when} a step takes far longer, so the mean is {step.deciding:.3g} ms and the usual step "
        f"{step.median:.3g} ms. Speedups and throughput follow the mean.",
        "Look for a flush, a log, a cache that is rebuilt or a garbage collection, and spread it out or move it aside.",
    )
