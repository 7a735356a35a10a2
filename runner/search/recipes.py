"""Writing the winner's best.py, and trying it before it is handed over."""

import dataclasses
from dataclasses import dataclass

from runner.records.errors import CellError
from runner.records.parts import Mode
from runner.records.results import Cell, Results
from runner.render import recipe
from runner.scheduling.checker import Checker
from runner.storage.folder import SweepFolder, write_atomically

# The settings that the recipe must apply by itself, as they are without it.
UNSET = {"precision": "float32", "memory_format": "contiguous", "quantize": "none"}
UNSET |= dict.fromkeys(["dtype", "attention", "tf32", "cudnn_benchmark"], "auto")


@dataclass(frozen=True)
class Tried:
    file: str | None
    problem: str | None = None


def write_and_try(winner: Cell, results: Results, folder: SweepFolder, checker: Checker) -> Tried:
    """In a new interpreter, under the checks that the winner has passed. A recipe that fails is removed."""
    setup, problem = winner.setup, "it was not tried to the end"
    mode = Mode(folder.recipe.name, "recipe", {"file": str(folder.recipe)}, lossy=setup.is_lossy)
    mode = dataclasses.replace(mode, own_random_numbers=setup.mode.own_random_numbers)
    setup = setup.changed(mode=mode, measure=dataclasses.replace(setup.measure, start="spawn"), **UNSET)
    write_atomically(folder.recipe, recipe.render(winner, results))
    try:
        found = checker.check(dataclasses.replace(winner, setup=setup), None, 0, lambda: None).inspection
        differs = found.deviation and not found.deviation.same and not setup.limit.allows_loss
        problem = found.over_limit or found.unchecked or ("its results differ from the baseline's" if differs else "")
    except CellError as error:
        problem = error.reason
    finally:
        if problem:
            folder.recipe.unlink()
    return Tried(None, f"it failed when it was tried: {problem}") if problem else Tried(folder.recipe.name)
