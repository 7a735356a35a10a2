"""Writing the winner's folder and its best.py. They get their names only once they have been tried."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.records.parts import split_reference
from runner.records.results import Cell, Results
from runner.records.samples import HandedOver
from runner.records.sources import Sources
from runner.records.workloads import kind_of
from runner.render import recipe
from runner.scheduling.sets import despite_pauses
from runner.scheduling.testbed import Testbed
from runner.storage.folder import SweepFolder, write_atomically


def hand_over(
    winner: Cell, results: Results, folder: SweepFolder, testbed: Testbed, say: Callable[[str], None]
) -> dict[str, Any]:
    """Write the winner's folder and try it in a replicate. Return its fields of `Best`, or raise CellError."""
    text, untried = recipe.render(winner, results), folder.builds / "untried"

    def attempt() -> HandedOver:
        shutil.rmtree(untried, ignore_errors=True)
        write_atomically(untried / folder.recipe.name, text)
        if own_mode := _file_of_own_mode(winner, results.sources):
            shutil.copy(own_mode, untried / "own_mode.py")
        on_trial = kind_of(winner.setup).on_trial(winner.setup, untried / folder.recipe.name)
        replicate, _ = testbed.start(dataclasses.replace(winner, setup=on_trial), 0, cold=False)
        with contextlib.closing(replicate):
            return replicate.hand_over(str(untried), winner.way, recipe.summary(winner, results))

    handed = despite_pauses(attempt, say)
    shutil.rmtree(folder.handed_over, ignore_errors=True)  # a resumed search may have got this far before
    untried.rename(folder.handed_over)
    write_atomically(folder.recipe, text)
    return {"recipe": folder.recipe.name, "folder": handed}


def _file_of_own_mode(cell: Cell, sources: Sources) -> Path | None:
    """The file of the user's own mode, unless it has secrets or was withheld. `best.py` then imports the original."""
    file = Path(split_reference(cell.setup.mode.code)[0])
    is_private = any(file == Path(sources.root, name) for name in (*sources.masked, *sources.withheld_code))
    return file if file.suffix == ".py" and not is_private else None
