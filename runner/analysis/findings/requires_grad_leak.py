from runner.records.results import Cell, Group

RANK = 4


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or cell.facts.gradients_expected or not cell.facts.output_requires_grad:
        return None
    eager_is_clean = any(o.setup.mode.is_eager and o.facts and not o.facts.output_requires_grad for o in cells)
    culprit = f"mode={cell.setup.mode.name}" if eager_is_clean and not cell.setup.mode.is_eager else "the model"
    return (
        f"The output requires grad in spite of requires_grad={cell.setup.requires_grad}: {culprit} turns it on, "
        "so whoever keeps an output keeps its graph too.",
        "Look for torch.enable_grad() or a stray tensor with requires_grad=True, or keep output.detach()",
    )
