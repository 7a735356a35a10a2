from runner.records.results import Cell, Group

RANK = 5
LIMITING_SHARE = 0.25


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (loader := cell.facts.loader):
        return None
    share = cell.phases_ms.get("data", 0) / sum(cell.phases_ms.values())
    if share < LIMITING_SHARE:
        return None
    if loader.workers:
        message = (
            f"The loader is the limit: {share:.0%} of a step is spent waiting for it, so a faster model gains little."
        )
        return message, "Try more workers, persistent_workers=True, or less work for each sample."
    message = f"The loader is a limit: making the batch takes {share:.0%} of a step, which no mode can shorten."
    return message, "Let it work beside the model, as a DataLoader with num_workers=2 does."
