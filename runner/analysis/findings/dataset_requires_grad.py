from runner.analysis.siblings import sibling
from runner.records.results import Cell, Group

RANK = 2
SLOWER_BY = 1.2
BACKWARD_TO_FORWARD = 4  # about 2 is usual


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if cell.setup.requires_grad != "always" or not cell.step_ms:
        return None
    phases, other = cell.phases_ms, sibling(cell, cells, "requires_grad", "toggle", "detach")
    if other and other.step_ms and cell.step_ms.deciding > SLOWER_BY * other.step_ms.deciding:
        phase = max(phases, key=lambda name: phases[name] - other.phases_ms[name])
        against = f"{other.phases_ms[phase]:,.1f} ms with {other.setup.requires_grad}"
        evidence = f"{phase} takes {phases[phase]:,.1f} ms, against {against}"
    elif other is None and phases["backward"] > BACKWARD_TO_FORWARD * phases["forward"]:
        evidence = f"backward takes {phases['backward'] / phases['forward']:.0f} times as long as forward"
    else:
        return None
    return (
        f"With requires_grad on the data set, {evidence}: each row is indexed out of the big tensor, so backward "
        "builds a gradient of the whole data set for each.",
        "Leave the data set alone, and take the gradient on an alias:\nx = data.detach().requires_grad_()",
    )
