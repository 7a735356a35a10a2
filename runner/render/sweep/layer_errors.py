"""Which layer loses the accuracy, and the command that spares it."""

from runner.analysis.explanation import blame
from runner.records.explanation import ROOT
from runner.records.results import Cell, Results
from runner.render.numbers import counted, listed, share
from runner.render.sweep import command_lines
from runner.render.sweep.blocks import Block, Line, Table

MOST_MODULES = 5


def blocks(results: Results, cells: list[Cell]) -> list[Block]:
    found: list[Block] = []
    for cell in cells:
        if cell.layer_errors:
            found += _table(cell), _advice(results, cell, cells[0])
        elif cell.layer_trials:
            found.append([Line("note", f"{cell.way}: no module can be blamed: {cell.layer_trials.problem}.")])
    return found


def _table(cell: Cell) -> Table:
    trials, worst = cell.layer_trials, cell.layer_errors[:MOST_MODULES]
    assert trials
    on = "one input" if trials.inputs == 1 else f"the worst of {trials.inputs} inputs"
    untried = f"; {trials.untried:,} more were not" if trials.untried else ""
    caption = (
        f"{cell.way}: the error in the model's results that each module adds by itself, on {on}. "
        f"{counted(trials.tried, 'module')} {'was' if trials.tried == 1 else 'were'} tried{untried}."
    )
    rows = [[one.module, one.kind, share(one.error)] for one in worst]
    return Table(["module", "type", "error"], rows, (0, 1), caption, bars={"error": [one.error for one in worst]})


def _advice(results: Results, cell: Cell, baseline: Cell) -> list[Line]:
    trials = cell.layer_trials
    assert trials
    worst = blame.standing_out(cell)
    count = len(worst)
    if count > blame.FEW:
        opening = f"No module stands out: {count} have errors like the worst one's, so sparing a few may gain little."
    else:
        opening = f"{listed(worst)} {'loses' if count == 1 else 'lose'} the most."
    if trials.untried:
        opening += f" One of the {trials.untried:,} that were not tried may lose more."
    if ROOT in worst:
        opening += f" {ROOT} is the model's own forward: to spare that code, move it into a submodule."
    if not blame.can_spare(cell):
        if ROOT not in worst and trials.tried > count:
            opening += " apply_to can limit this cell's changes to other modules."
        return [Line("finding", f"{cell.way}: {opening}")]
    spared = {"keep_float": f"[{','.join(blame.to_spare(cell))}]"}
    command = command_lines.narrowed(results, [baseline, cell], spared)
    return [Line("finding", f"{cell.way}: {opening} To keep the worst in float:"), Line("command", command)]
