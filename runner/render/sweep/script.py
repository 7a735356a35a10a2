"""What is said of a script: what a step of it is, where its time goes, and its loss under each way."""

from runner.records.paths import summed_up
from runner.records.results import Cell
from runner.render.numbers import counted, figure, listed
from runner.render.sweep.blocks import Line, Table

SHOWN_STEPS, SHOWN_PATHS = 5, 4


def found(cells: list[Cell]) -> list[str]:
    script = next((cell.facts.script for cell in cells if cell.facts and cell.facts.script), None)
    if script is None:
        return []
    models = listed(script.models, 4) if script.models else None
    if script.optimizer is None:
        text = f"No optimizer was found, so a step ends with a call of {script.models[0]}."
    else:
        text = f"A step ends with {script.optimizer}.step()"
        text += f", and has {script.backward_calls} backward passes." if script.backward_calls > 1 else "."
        if len(script.optimizers) > 1:
            text += f" The script steps {listed(script.optimizers, 4)}; task.which_optimizer=2 chooses the second."
    text += f" Modes apply to {models}; task.which_model=CLASS chooses another." if models else " No model was found."
    if script.own_ways:
        text += f" The script sets {listed(script.own_ways, 6)} by itself, in every cell."
    if script.left_out:
        counts = listed([f"{count:,} with {what}" for what, count in script.left_out.items()], 4)
        text += f" Of its first {counted(script.steps, 'step')}, {counts} did not count."
    return [text]


def discarded(cells: list[Cell]) -> list[list[Line]]:
    paths = summed_up([path for cell in cells for path in cell.discarded], SHOWN_PATHS)
    return [[Line("note", f"Thrown away: what the script did to {listed(paths, SHOWN_PATHS)}.")]] if paths else []


def phases(cells: list[Cell]) -> list[Table]:
    timed = [cell for cell in cells if cell.setup.model.is_script and len(cell.phases_ms) > 1]
    names = list(dict.fromkeys(name for cell in timed for name in cell.phases_ms))
    rows = [[cell.way, *(figure(cell.phases_ms.get(name)) for name in names)] for cell in timed]
    return [Table(["ms in", *names], rows)] if rows else []


def losses(cells: list[Cell]) -> list[Table]:
    """Tabulate the loss at a few steps, for the baseline and for each cell that is not shown to match it."""
    known = [cell for cell in cells if cell.losses]
    shown = known[:1] + [
        cell for cell in known[1:] if cell.not_compared or not (cell.deviation and cell.deviation.same)
    ]
    if len({cell.id for cell in shown}) < 2:
        return []
    last = min(len(cell.losses) for cell in shown) - 1
    steps = sorted({round(last * number / (SHOWN_STEPS - 1)) for number in range(SHOWN_STEPS)})
    rows = [[cell.way, *("NaN" if (one := cell.losses[n]) is None else f"{one:#.4g}" for n in steps)] for cell in shown]
    return [Table(["loss at step", *(str(step + 1) for step in steps)], rows)]
