"""Writing the winner's folder and its best.py. They get their names only once they have been tried."""

import contextlib
import shutil
from collections.abc import Callable
from typing import Any

from runner.records.errors import CellError
from runner.records.results import Cell, Results
from runner.records.samples import HandedOver
from runner.render import recipe
from runner.scheduling.sets import despite_pauses
from runner.scheduling.testbed import Testbed
from runner.storage.folder import SweepFolder, write_atomically


def hand_over(
    winner: Cell, results: Results, folder: SweepFolder, testbed: Testbed, say: Callable[[str], None]
) -> dict[str, Any]:
    """Returns the fields of `Best` that say how it went."""
    text, untried = recipe.render(winner, results), folder.builds / "untried"

    def attempt() -> HandedOver:
        shutil.rmtree(untried, ignore_errors=True)
        write_atomically(untried / folder.recipe.name, text)
        replicate, _ = testbed.start(winner, 0, cold=False)
        with contextlib.closing(replicate):
            return replicate.hand_over(str(untried), winner.way, recipe.summary(winner, results))

    try:
        handed = despite_pauses(attempt, say)
    except CellError as error:
        return {"recipe_problem": f"it failed when it was tried: {error.reason}"}
    shutil.rmtree(folder.handed_over, ignore_errors=True)  # a resumed search may have got this far before
    untried.rename(folder.handed_over)
    write_atomically(folder.recipe, text)
    return {"recipe": folder.recipe.name, "folder": handed}
