"""What holds the memory, and what saving some costs."""

from runner.records.results import MACHINE_BUSY, Cell
from runner.render.numbers import figure, listed, megabytes
from runner.render.sweep.blocks import Block, Line, Table

KINDS = ("weights", "gradients", "optimizer", "activations", "other")
MOST_MODULES, MOST_TRADE_OFFS = 5, 2


def trade_offs(cells: list[Cell], baseline: Cell) -> list[str]:
    """Word the largest savings of memory, or else costs, against the baseline.

    Another mode's higher peak is left out: it often holds the model twice here, and need not where it is used.
    """
    notable = [c for c in cells if c.memory_change and (c.memory_change < 0 or c.setup.mode == baseline.setup.mode)]
    alike = (
        cell
        for cell in notable
        if cell.facts
        and baseline.facts
        and cell.facts.rows == baseline.facts.rows
        and cell.setup.processes == baseline.setup.processes
    )
    chosen = sorted(alike, key=lambda cell: cell.memory_change or 0)[:MOST_TRADE_OFFS]
    return [f"{cell.way} takes {trade_off(cell, baseline)}." for cell in chosen]


def trade_off(cell: Cell, baseline: Cell) -> str:
    """Word memory against speed, as in "15% less memory for 23% less speed (367 MB against 432)"."""
    change, gain = cell.memory_change or 0, cell.relative_speed - 1
    joint = "for" if (change < 0) == (gain < 0) else "with"
    speed = f" {joint} {abs(gain):.0%} {'less' if gain < 0 else 'more'} speed"
    speed = {"same": " at the same speed", "faster": speed, "slower": speed, "inconclusive": "", MACHINE_BUSY: ""}.get(
        cell.outcome or "inconclusive", speed.replace(joint, f"{joint} probably", 1)
    )
    sizes = f"{megabytes(cell.peak_mb)} MB against {megabytes(baseline.peak_mb)}"
    return f"{abs(change):.0%} {'less' if change < 0 else 'more'} memory{speed} ({sizes})"


def blocks(cells: list[Cell]) -> list[Block]:
    if not (working := [cell for cell in cells if cell.ok and cell.setup.explain]):
        return []
    kinds = [kind for kind in KINDS if any(cell.memory_mb.get(kind) for cell in working)]
    rows = [[cell.way, *map(megabytes, [*map(cell.memory_mb.get, kinds), cell.peak_mb])] for cell in working]
    bars = {kind: [cell.memory_mb.get(kind, 0) for cell in working] for kind in kinds}
    table = Table(["cell", *kinds, "peak"], rows, caption="MB at the peak of one step.", bars=bars)
    return [table, [Line("note", text) for text in _notes(working)], *_modules(working)]


def _notes(cells: list[Cell]) -> list[str]:
    if cells[0].axes["device"] == "cpu":
        peak = "The peak is that of the whole process, without a loader's workers. `other` is Python and the libraries,"
    else:
        peak = "The peak is on the device, without its context. `other` is the rest of it:"
    found = [f"{peak} gradients on their way back, workspaces, and what the allocator or a mode has kept."]
    if partial := [
        cell.way for cell in cells if cell.peak_phase in ("forward", "backward") and "backward" in cell.phases_ms
    ]:
        found.append(f"{listed(partial)}: the peak comes before backward has ended, so not all gradients exist yet.")
    if unseen := [cell.way for cell in cells if not cell.memory_mb]:
        found.append(f"{listed(unseen)}: the kinds are not known, since torch does not see that memory.")
    return found


def _modules(cells: list[Cell]) -> list[Table]:
    """Tabulate the modules with the most activations, for the first cell that has any."""
    for cell in (cell for cell in cells if cell.activations_mb):
        largest = list(cell.activations_mb.items())[:MOST_MODULES]
        when = "are kept for backward" if cell.facts and cell.facts.gradients_expected else "are alive at the peak"
        caption = f"{cell.way}: the modules that made the most of the activations that {when}."
        rows = [[name, figure(size)] for name, size in largest]
        return [Table(["module", "MB"], rows, caption=caption, bars={"activations": [size for _, size in largest]})]
    return []
