from runner.records.results import Cell, Group

RANK = 1


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if cell.drift is None or not cell.step_ms:
        return None
    effort = cell.setup.measure
    message = (
        f"In every replicate the steps kept getting {'slower' if cell.drift > 0 else 'faster'}, by about "
        f"{abs(cell.drift):.0%}, so {cell.step_ms.deciding:.3g} ms holds only for the calls that were measured."
    )
    if cell.drift > 0:
        return message, "Look for state that grows from call to call, such as a list or a cache."
    longer = f"measure.warmup_calls={max(200, 10 * effort.warmup_calls)} measure.warmup_s={4 * effort.warmup_s:g}"
    return message, f"It warms up slowly. Add {longer}"
