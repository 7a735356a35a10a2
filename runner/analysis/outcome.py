"""A sweep's exit status."""

from runner.records.results import FAULTS, Results

OK, BAD_CELLS, SLOWER, UNDECIDED, INTERRUPTED = 0, 3, 4, 5, 130


def judge(results: Results) -> tuple[int, list[str]]:
    """The exit status and, under a gate, the cells that decided it."""
    statuses = {cell.status for cell in results.cells}
    has_bad_cells = bool(statuses & {*FAULTS, "pending"}) or "ok" not in statuses
    if not results.gate:
        return BAD_CELLS if has_bad_cells else OK, []
    slower, unanchored, open_ = [], [], []
    for group, cells in results.by_group():
        if group.baseline != group.asked_baseline:
            unanchored += [cell.name for cell in cells if cell.id != group.asked_baseline and cell.status != "skipped"]
            continue
        for cell in cells:
            if cell.gate and cell.gate.verdict == "slower":
                slower.append(cell.name)
            elif cell.gate and cell.gate.low < 1 / (1 + cell.setup.measure.margin):
                open_.append(cell.name)
    if slower or unanchored:
        return (SLOWER, slower) if slower else (UNDECIDED, unanchored)
    return (BAD_CELLS, []) if has_bad_cells else (UNDECIDED, open_) if open_ else (OK, [])


def comparisons(results: Results) -> int:
    """How many speedups the sweep sets out to measure."""
    return sum(max(0, sum(cell.status != "skipped" for cell in cells) - 1) for _, cells in results.by_group())
