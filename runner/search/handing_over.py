"""Writing the winner's folder and its best.py. What fails when it is tried is not handed over."""

import contextlib
import shutil
from typing import Any

from runner.records.errors import CellError
from runner.records.results import Cell, Results
from runner.render import recipe
from runner.scheduling.testbed import Testbed
from runner.storage.folder import SweepFolder, write_atomically


def hand_over(winner: Cell, results: Results, folder: SweepFolder, testbed: Testbed) -> dict[str, Any]:
    """Returns the fields of `Best` that say how it went."""
    text = recipe.render(winner, results)
    folder.handed_over.mkdir()
    try:
        write_atomically(folder.handed_over / folder.recipe.name, text)
        replicate, _ = testbed.start(winner, 0, cold=False)
        with contextlib.closing(replicate):
            handed = replicate.hand_over(str(folder.handed_over), winner.way, recipe.summary(winner, results))
        write_atomically(folder.recipe, text)
    except CellError as error:
        return {"recipe_problem": f"it failed when it was tried: {error.reason}"}
    finally:
        if not folder.recipe.exists():
            shutil.rmtree(folder.handed_over)
    return {"recipe": folder.recipe.name, "folder": handed}
