"""A sweep's exit status, and under a gate, which cell is compared with which."""

from runner.records.axes import is_version
from runner.records.results import FAULTS, Cell, Group, Results

OK, BAD_CELLS, SLOWER, UNDECIDED, INTERRUPTED = 0, 3, 4, 5, 130
BROKEN = (*FAULTS, "pending")


def judge(results: Results) -> tuple[int, list[str]]:
    """The exit status and, under a gate, the cells that decided it."""
    if results.bisection:
        return OK if results.bisection.culprit else UNDECIDED, []
    if results.best:
        if not results.best.cell:
            return UNDECIDED if results.best.stopped else BAD_CELLS, []
        lacks_its_folder = results.best.recipe_problem and results.best.speedup and results.best.speedup.value != 1
        return OK if results.best.confirmed and not lacks_its_folder else UNDECIDED, []
    if results.gate:
        return _judge_gate(results)
    is_broken = any(cell.status in BROKEN for cell in results.cells) or not any(cell.ok for cell in results.cells)
    return BAD_CELLS if is_broken else OK, []


def _judge_gate(results: Results) -> tuple[int, list[str]]:
    pairs = all_gate_pairs(results)
    if slower := [new.name for new, _ in pairs if new.gate and new.gate.verdict == "slower"]:
        return SLOWER, slower
    lost = {new.id for new, old in pairs if new.status == "unsupported" and old.ok}
    # A change that fixes a broken model must pass the gate.
    fixed = {old.id for new, old in pairs if new.ok and old.status in FAULTS} - {new.id for new, _ in pairs}
    broken = [c.name for c in results.cells if c.id in lost or (c.status in BROKEN and c.id not in fixed)]
    if broken or not any(cell.ok for cell in results.cells):
        return BAD_CELLS, broken
    working = [new for new, _ in pairs if new.ok]
    undecided = [new.name for new in working if not new.slowdown_ruled_out or is_unproven(new)]
    undecided += [new.name for new, old in pairs if new.status == "skipped" or has_other_steps(new, old)]
    undecided = list(dict.fromkeys(undecided))
    return (UNDECIDED, undecided) if undecided or not working else (OK, [])


def is_unproven(cell: Cell) -> bool:
    """Whether the user has set a limit on results, and the cell is not shown to keep to it."""
    return cell.is_doubtful and cell.setup.limit.allows_loss


def has_other_steps(new: Cell, old: Cell) -> bool:
    """Whether it takes other rows in a step, so that a shorter step says nothing of its whole time."""
    if not (new.does_other_work and new.facts and old.facts):
        return False
    return new.facts.rows != old.facts.rows


def all_gate_pairs(results: Results) -> list[tuple[Cell, Cell]]:
    return [pair for group, cells in results.by_group() for pair in gate_pairs(group, cells, results.swept)]


def twins(group: Group, cells: list[Cell], swept: list[str]) -> list[tuple[Cell, Cell]]:
    """Pair each working cell of a later version with the working cell that differs from it only in that version."""
    if not any(map(is_version, swept)) or group.asked_baseline not in {cell.id for cell in cells}:
        return []
    others = [key for key in swept if not is_version(key) and key != "threads"]
    pairs = ((new, old) for new, old in gate_pairs(group, cells, swept) if new.ok and old.ok)
    return [(new, old) for new, old in pairs if all(new.axes.get(key) == old.axes.get(key) for key in others)]


def gate_pairs(group: Group, cells: list[Cell], swept: list[str]) -> list[tuple[Cell, Cell]]:
    """Pair each gated cell with the cell that it must not be slower than."""
    first = next(cell for cell in cells if cell.id == group.asked_baseline)
    versions = sorted(filter(is_version, swept), key=lambda key: key != "revision")

    def swept_values(cell: Cell) -> dict[str, object]:
        as_asked = {"threads": cell.setup.threads}  # under `auto`, two versions may choose different counts
        return {key: (cell.axes | as_asked).get(key) for key in swept}

    pairs = []
    for cell in cells:
        changed = next((key for key in versions if cell.axes[key] != first.axes[key]), None)
        if cell is first or (versions and not changed):
            continue
        twin = None
        if changed:
            wanted = swept_values(cell) | {changed: first.axes[changed]}
            twin = next((other for other in cells if swept_values(other) == wanted), None)
        # A way that the old version takes and the new one does not has been measured for only one of them.
        is_newly_skipped = twin is not None and twin.ok and bool(cell.environment)
        if cell.status != "skipped" or is_newly_skipped:
            pairs.append((cell, twin or first))
    return pairs
