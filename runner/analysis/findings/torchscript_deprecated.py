from runner.records.results import Cell, Group

RANK = 10


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not any("torch.jit" in warning for warning in cell.facts.deprecations):
        return None
    tried = any(other.setup.mode.replaces_torchscript for other in cells)
    return (
        f"torch {cell.environment['torch']} warns that TorchScript is deprecated.",
        "Plan on torch.compile(model), or torch.export.export(model, args) where the model must be saved."
        if tried
        else "To compare what replaces it, sweep mode=eager,trace,compile,export,aoti",
    )
