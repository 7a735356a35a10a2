from runner.records.results import Cell, Group

RANK = 9


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or cell.facts.mode.get("fused_groups") != 0:
        return None
    if cell.axes["device"] == "cpu" and not cell.facts.mode["cpu_fuser"]:
        why = "this torch build has no LLVM, which its CPU fuser needs"
    elif cell.setup.bailout_depth == 0:
        why = "bailout depth 0 turns its optimizations off"
    else:
        why = "it found no chain of pointwise operations that it can fuse on this device"
    modes = (other.setup.mode for other in cells)
    fusing = next((mode.name for mode in modes if mode.uses_inductor), None)
    return (
        f"TorchScript fused nothing: {why}. What is left to gain is mostly Python's overhead.",
        f"For fusion, see the {fusing} cell."
        if fusing
        else "torch.compile has a fuser of its own. Try mode=eager,compile",
    )
