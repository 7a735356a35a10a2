from runner.records.results import Cell, Group

RANK = -1


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.deviation or cell.deviation.same:
        return None
    found, setup = cell.deviation, cell.setup
    message = f"Its results differ from those of {found.baseline}, most in {found.where}"
    if found.caveats:
        remedy = "To compare the code alone, give both the same weights with model.checkpoint=FILE"
        return f"{message}, and {' and '.join(found.caveats)}.", remedy
    if setup.limit.allows_loss:
        return f"{message}, but within your limit.", "Its time counts as long as that limit is what you can accept."
    if not setup.is_lossy:
        return f"{message}. Rounding does not explain that.", "To fail such a cell, add limit.error=0.0001"
    remedy = "limit.metric_drop=0.01" if cell.metric is not None else "limit.error=0.05, or model.metric=FILE:NAME"
    return f"{message}, as a lossy setting's do.", f"To say how much is too much, add {remedy}"
