"""What `dry_run=true` shows."""

from runner.records.results import Cell, Results
from runner.render.numbers import clock_time, counted
from runner.render.sweep import wording
from runner.render.sweep.blocks import Block, Line

# Rough costs outside the turns, for a small model on a recent CPU.
START_S = 8
REPLICATE_S = 0.1
COMPILE_S = 30


def blocks(results: Results) -> list[Block]:
    shown: list[Block] = []
    for _, cells in results.by_group():
        ways = (f"{cell.way}  (skipped: {cell.reason})" if cell.status == "skipped" else cell.way for cell in cells)
        lines = [Line("advice", way) for way in ways]
        shown.append([Line("title", wording.title(cells, results.swept)), *lines])
    pending = [cell for cell in results.cells if cell.status == "pending"]
    least, most = (START_S + sum(_seconds(cell)[end] for cell in pending) for end in (0, 1))
    counts = f"{counted(len(results.cells), 'cell')} in {counted(len(results.groups), 'group')}"
    span = dict.fromkeys([clock_time(least), clock_time(most)])
    estimate = f"About {' to '.join(span)} if steps take under 25 ms; longer steps and larger models add to that."
    if limit_s := results.cells[0].setup.limit.time_s:
        estimate += f" limit.time_s ends it after {clock_time(limit_s)}."
    answer = Line("answer", f"{counts}, {len(results.cells) - len(pending):,} skipped.")
    return [*shown, [answer, Line("note", estimate)]]


def _seconds(cell: Cell) -> tuple[float, float]:
    effort = cell.setup.measure
    set_s = REPLICATE_S + effort.set_ms / 1000
    least = effort.min_sets * set_s
    compiling = COMPILE_S if cell.setup.mode.compiles else 0
    return compiling + least, compiling + max(least, effort.budget_s)
