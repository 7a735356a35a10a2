from runner.records.results import Cell, Group

RANK = 3
SHARE_OF_BACKWARD = 0.4
BACKWARD_TO_FORWARD = 6  # about 2 is usual


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    total_ms = sum(layer.backward_ms or 0 for layer in cell.layers)
    for layer in (layer for layer in cell.layers if layer.module == cell.slowest_backward):
        backward_ms = layer.backward_ms or 0
        if backward_ms > max(SHARE_OF_BACKWARD * total_ms, BACKWARD_TO_FORWARD * layer.forward_ms):
            return (
                f"Module {layer.module} ({layer.kind}) takes {backward_ms:.3g} ms backward, "
                f"{backward_ms / total_ms:.0%} of all modules' time there, but {layer.forward_ms:.3g} ms forward.",
                "Open its trace in Perfetto to see which operators its backward runs."
                if cell.setup.profile
                else "To see which operators its backward runs, add profile=true",
            )
    return None
