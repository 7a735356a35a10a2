from runner.records.results import Cell, Group

RANK = 1


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if cell.steady is not False or not cell.step_ms:
        return None
    effort = cell.setup.measure
    return (
        f"The step time never settled, so {cell.step_ms.median:.3g} ms holds only for the calls that were measured.",
        "Look for state that grows from call to call, such as a list or a cache. If it only warms up slowly, add "
        f"measure.warmup_calls={max(200, 10 * effort.warmup_calls)} measure.warmup_s={4 * effort.warmup_s:g}",
    )
