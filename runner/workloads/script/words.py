"""What is said of a script: what a step of it is, what it wrote, and how to run it with the best ways."""

from runner.analysis.timing.epochs import first_excess_ms
from runner.masking import vault
from runner.records import shell
from runner.records.paths import summed_up
from runner.records.results import Cell
from runner.records.samples import CHECKPOINT, VALIDATION, FoundInScript, HandedOver
from runner.render.numbers import counted, duration, listed

SHOWN_PATHS = 4
MOST_REACHED = 0.9


def which_epochs(cells: list[Cell]) -> str:
    epochs = [cell.epoch for cell in cells if cell.epoch]
    has_looked = any(cell.facts and cell.facts.script and cell.facts.script.looked_for_pauses for cell in cells)
    if has_looked and not any(epoch.held for epoch in epochs):
        return "In its first steps: "
    return "After the first epoch: " if any(epoch.later for epoch in epochs) else ""


def what_was_found(cells: list[Cell]) -> list[str]:
    found = next((cell.facts.script for cell in cells if cell.facts and cell.facts.script), None)
    if found is None:
        return []
    sentences = _what_ends_a_step(found)
    if found.models:
        sentences.append(f"Modes apply to {listed(found.models, 4)}; task.which_model=CLASS chooses another.")
    else:
        sentences.append("No model was found.")
    if found.models and found.share_reached < MOST_REACHED:
        sentences.append(f"The ways reach only {found.share_reached:.0%} of the weights in the modules that it calls.")
    if found.own_ways:
        sentences.append(f"The script sets {listed(found.own_ways, 6)} by itself, in every cell.")
    if found.left_out:
        counts = listed([f"{count:,} with {what}" for what, count in found.left_out.items()], 4)
        sentences.append(f"Of its first {counted(found.steps, 'step')}, {counts} did not count.")
    if found.looked_for_pauses:
        sentences += _what_ends_an_epoch(cells)
    return [" ".join(sentences)]


def what_was_thrown_away(cells: list[Cell]) -> list[str]:
    paths = summed_up([path for cell in cells for path in cell.discarded], SHOWN_PATHS)
    return [f"Thrown away: what the script did to {listed(paths, SHOWN_PATHS)}."] if paths else []


def instructions(winner: Cell, folder: HandedOver) -> list[tuple[str, str]]:
    """Say what to add to the script, and how to run it then."""
    if folder.lines:
        variables = winner.facts.script.variables if winner.facts and winner.facts.script else []
        where = f"below the lines that set {listed(variables, 4)}" if variables else "to its top"
        lines = [("note", f"Put best.py beside the script, and add {where}:")]
        lines += [("command", line) for line in folder.lines]
        lines.append(("note", f"With these lines, this command was tried for {folder.steps} steps:"))
    else:
        lines = [("note", f"The script needs no change. This command was tried for {folder.steps} steps:")]
    program = f"torchrun --nproc-per-node {winner.setup.ranks}" if winner.setup.ranks else "python"
    lines.append(("command", " ".join([program, *map(shell.quoted, folder.command)])))
    variables = list(dict.fromkeys(vault.VARIABLE.findall(" ".join(folder.command))))
    if variables:
        lines.append(("note", f"Type your own secret in the place of {listed(variables, 8)}."))
    return lines


def _what_ends_an_epoch(cells: list[Cell]) -> list[str]:
    epochs = [cell.epoch for cell in cells if cell.epoch]
    held = sorted({what for epoch in epochs for what in epoch.held})
    if not held:
        length = f", as it has {counted(round(epochs[0].steps), 'step')}" if epochs else " that could be seen"
        return [
            f"No epoch ended{length}. So the figures are those of its first steps"
            f"{', with the start of an epoch' if epochs else ''}. They lack validation, checkpoints and what a cache "
            "gains, and do not hold for later batches if your data is sorted by length. A higher measure.budget_s "
            "waits longer."
        ]
    taken = counted(min(epoch.steps_taken for epoch in epochs), "step")
    sentences = [f"Its time includes {listed(held)}. What it does only after its first {taken} is not in that."]
    if unseen := [what for what in (VALIDATION, CHECKPOINT) if what not in held]:
        sentences.append(
            f"No recurring pause for {' or '.join(unseen)} came up; a higher measure.budget_s waits longer for one."
        )
    if any(epoch.is_uneven for epoch in epochs):
        sentences.append(
            "Steps differ through an epoch, so times and speedups are those of whole epochs; p99 and phases are not."
        )
    for cell in cells:
        if cell.epoch and cell.epoch.later and cell.epoch.seconds:
            first_ms = 1000 * cell.epoch.seconds + first_excess_ms(cell.epoch)
            sentences.append(
                f"The first epoch of {cell.name} takes {duration(first_ms)}. Its time and speedup are those of the "
                "later ones; its p99 and phases are not."
            )
    return sentences


def _what_ends_a_step(found: FoundInScript) -> list[str]:
    if found.optimizer is None:
        return [f"No optimizer was found, so a step ends with a call of {found.models[0]}."]
    passes = f", and has {found.backward_calls} backward passes" if found.backward_calls > 1 else ""
    sentences = [f"A step ends with {found.optimizer}.step(){passes}."]
    if len(found.optimizers) > 1:
        sentences.append(f"The script steps {listed(found.optimizers, 4)}; task.which_optimizer=2 chooses the second.")
    return sentences
