from runner.records.results import Cell, Group

RANK = 0


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or cell.facts.batch_size_used:
        return None
    shape = f"have {cell.facts.rows:g} rows" if cell.facts.rows else "are the same"
    message = f"The inputs {shape} whatever batch_size asks for, so no throughput is given."
    if cell.setup.model.options.get("inputs"):
        return message, "Make model.inputs use its argument: torch.randn(batch_size, ...)"
    return message, "Export the program with a dynamic batch dimension, or set batch_size to the one that it has."
