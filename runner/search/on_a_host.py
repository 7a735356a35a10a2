"""Waiting for a search that runs on a host. That chooses its own candidates, so it sends whole results back."""

import dataclasses
import shutil

from runner.engine.hosts.host import Host, watch
from runner.engine.hosts.orders import ARRIVED
from runner.records.results import Best, Results
from runner.render.progress import Progress
from runner.storage.folder import SweepFolder, read_results

FOUND_THERE = ("cells", "groups", "swept", "best", "packages", "locks")


def wait_for(host: Host, planned: Results, folder: SweepFolder, progress: Progress) -> tuple[Results, bool]:
    """Return the results, and whether the user interrupted."""
    interrupted = False
    try:
        with host:
            for _ in watch([host], progress):
                pass
    except KeyboardInterrupt:
        interrupted = True
    theirs = read_results(folder.results)
    results = dataclasses.replace(planned, **{name: getattr(theirs, name) for name in FOUND_THERE})
    if host.has_finished:
        if (folder.path / ARRIVED).exists():
            shutil.rmtree(folder.handed_over, ignore_errors=True)
            (folder.path / ARRIVED).rename(folder.handed_over)
        return results, interrupted
    why = "the search was stopped" if interrupted else host.problem
    folder.recipe.unlink(missing_ok=True)
    best = dataclasses.replace(
        results.best or Best(None), recipe=None, folder=None, recipe_problem=why, stopped="interrupted"
    )
    cells = [dataclasses.replace(cell, reason=why) if cell.status == "pending" else cell for cell in results.cells]
    return dataclasses.replace(results, best=best, cells=cells), interrupted


def has_dropped_out(results: Results) -> bool:
    return results.best is not None and results.best.stopped == "interrupted"
