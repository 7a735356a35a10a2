"""What `gate=true` concluded."""

from runner.analysis.exit_status import BAD_CELLS, OK, SLOWER, all_gate_pairs, has_other_steps, is_unproven
from runner.records.results import Results
from runner.render.formats import markdown
from runner.render.numbers import counted, listed, with_interval
from runner.render.sweep import agreement, brief, wording
from runner.render.sweep.blocks import Block, Line, Table


def render(results: Results, status: int, culprits: list[str]) -> str:
    machine = [Line("note", wording.machine(results.environment))]
    return markdown.as_text([*blocks(results, status, culprits), *brief.blocks(results), machine])


def blocks(results: Results, status: int, culprits: list[str]) -> list[Block]:
    gated = [(cell.name, cell.gate) for cell in results.cells if cell.gate]
    rows = [[name, gate.baseline, with_interval(gate), gate.outcome] for name, gate in gated]
    caption = f"Intervals that hold for all {counted(len(rows), 'comparison')} at once:"
    table = [Table(["cell", "against", "speedup", "verdict"], rows, (0, 1, 2, 3), caption)] if len(rows) > 1 else []
    return [[Line("answer", _headline(results, status, culprits))], *table]


def _headline(results: Results, status: int, culprits: list[str]) -> str:
    working = [cell for cell in results.cells if cell.ok]
    warnings = agreement.warnings(working, uncompared=working)
    limit = results.cells[0].setup.limit
    if status == OK and warnings and not limit.allows_loss:
        opening = "No cell is slower, but the gate judged speed alone."
        return " ".join([opening, *warnings, "To fail on that, set limit.error."])
    return " ".join([_conclusion(results, status, culprits), *warnings])


def _conclusion(results: Results, status: int, culprits: list[str]) -> str:
    cells = [cell for cell in results.cells if cell.name in culprits]
    if status == OK:
        return "Gate passed: no cell is slower than the one that it is compared with."
    if status == SLOWER:
        return f"Gate failed: {listed([f'{c.name} is slower than {c.gate.baseline}' for c in cells if c.gate])}."
    if status == BAD_CELLS:
        return f"Gate failed: {listed([f'{c.name} is {c.status}' for c in cells] or ['no cell could be measured'])}."
    if not cells:
        return "Gate undecided: no two cells could be compared."
    if skipped := [f"{cell.name} is skipped, since {cell.reason}" for cell in cells if cell.status == "skipped"]:
        return f"Gate undecided: {listed(skipped)}."
    if unpaired := [cell.name for cell in cells if not cell.gate]:
        return f"Gate undecided: there is no working cell to compare {listed(unpaired)} with."
    if other := [new.name for new, old in all_gate_pairs(results) if has_other_steps(new, old)]:
        return f"Gate undecided: {listed(other)} has another batch size, so its steps cannot be compared."
    if unproven := [cell.name for cell in cells if is_unproven(cell)]:
        return f"Gate undecided: the results of {listed(unproven)} are not shown to keep to your limit."
    return f"Gate undecided: a slowdown cannot be ruled out for {listed(culprits)}."
