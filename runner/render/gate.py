"""What `gate=true` concluded."""

from runner.records.results import Results
from runner.render import markdown, wording
from runner.render.numbers import counted, listed, with_interval
from runner.render.sections import Block, Line, sweep_blocks
from runner.render.tables import Table


def render(results: Results, status: int, culprits: list[str]) -> str:
    return markdown.as_text(
        [
            *blocks(results, status, culprits),
            *sweep_blocks(results, brief=True),
            [Line("note", wording.machine(results.environment))],
        ]
    )


def blocks(results: Results, status: int, culprits: list[str]) -> list[Block]:
    who = listed(culprits) if culprits else ""
    headline = {
        0: "Gate passed: no cell is slower than its baseline.",
        4: f"Gate failed: slower than the baseline: {who}.",
        5: f"Gate undecided: a slowdown cannot be ruled out for {who}.",
    }.get(status, "Gate failed: not every cell could be measured.")
    rows = [[cell.name, with_interval(cell.gate), cell.gate.verdict] for cell in results.cells if cell.gate]
    caption = f"Intervals that hold for all {counted(len(rows), 'comparison')} at once:"
    table = [Table(["cell", "speedup", "verdict"], rows, (0, 1, 2), caption)] if len(rows) > 1 else []
    return [[Line("answer", headline)], *table]
