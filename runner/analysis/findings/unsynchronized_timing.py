from runner.records.results import Cell, Group

RANK = 4
SMALLEST_ERROR = 0.15  # of the step


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    claimed, true = cell.unsynchronized_phases_ms, cell.phases_ms
    phase = max(claimed, key=lambda name: abs(claimed[name] - true[name]), default=None)
    if phase is None or abs(claimed[phase] - true[phase]) < SMALLEST_ERROR * sum(true.values()):
        return None
    return (
        f"A timer that does not wait for the device would give {phase} {claimed[phase]:.3g} ms; it takes "
        f"{true[phase]:.3g} ms. Kernels run later, and the wait lands on whichever line blocks next.",
        f"Before each reading of the clock:\ntorch.{cell.axes['device'].partition(':')[0]}.synchronize()",
    )
