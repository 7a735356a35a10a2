"""A script as the controller sees it. The rest of the runner reaches this package only through here."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.records.results import Cell
from runner.records.samples import HandedOver, RecipeInputs
from runner.records.setup import Setup
from runner.records.workloads import Kind, NamedFiles, RecipeText
from runner.workloads.script import command, named_files, program, recipe, words
from runner.workloads.script.sandboxes import mechanisms
from runner.workloads.script.sandboxes.sandbox import Sandboxes

PROTECTED = "Your script runs many times. Your files are protected; the network is not."
OPENINGS = {
    "overlay": PROTECTED,
    "landlock": f"{PROTECTED} On this machine, its writes outside the project fail.",
    "none": "Warning: task.protect=false. Your script runs many times, and really writes.",
}


class ScriptKind(Kind):
    is_whole_program = True

    def describe_work(self, setup: Setup) -> tuple[str, bool]:
        return "as it is", command.takes_batch_size(setup)

    def recipe(self, setup: Setup, inputs: RecipeInputs) -> RecipeText:
        return RecipeText(recipe.USAGE, recipe.handed_over(setup, inputs), recipe.expression(setup, inputs))

    def checked(self, setup: Setup, typed: frozenset[str]) -> Setup:
        program.refuse_mistakes(setup, typed)
        return program.without_secrets(setup)

    def named_files(self, setup: Setup) -> NamedFiles:
        return named_files.of(setup)

    def opening(self, setup: Setup, is_local: bool) -> str:
        if is_local:
            return OPENINGS[mechanisms.for_script(setup)]
        return PROTECTED if command.is_protected(setup) else OPENINGS["none"]

    def sandboxes(self, folder: Path, say: Callable[[str], None]) -> Sandboxes:
        return Sandboxes(folder, say)

    def for_reproduction(self, setup: Setup, overrides: dict[str, Any]) -> Setup:
        """Only the user whose files are at stake may risk them."""
        return setup.with_values({"task.protect": overrides.get("task.protect", True)})

    def on_trial(self, setup: Setup, recipe_file: Path) -> Setup:
        """The script then gets its ways from the lines that are added to it, as it will from the user."""
        return setup.with_values({f"task.{command.TRIAL}": str(recipe_file)})

    def scope(self, cells: list[Cell]) -> str:
        return words.which_epochs(cells)

    def notes(self, cells: list[Cell]) -> list[str]:
        return words.what_was_found(cells)

    def closing_notes(self, cells: list[Cell]) -> list[str]:
        return words.what_was_thrown_away(cells)

    def instructions(self, winner: Cell, folder: HandedOver) -> list[tuple[str, str]]:
        return words.instructions(winner, folder)


KIND = ScriptKind()
