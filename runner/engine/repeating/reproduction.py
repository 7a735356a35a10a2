"""Measuring a stored sweep's cells again, from its own copy of the user's code."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from runner.engine.new_sweep import new_header
from runner.engine.outcome import Outcome
from runner.engine.repeating import adaptation
from runner.engine.session import Session
from runner.engine.stored.lookup import Stored
from runner.machine.scratch import Scratch
from runner.matrix.schema import TrackingConfig
from runner.records.machine import MACHINE_AXES
from runner.records.results import Group, Results, Sources, Tracking
from runner.records.text import scrubbed, without_secrets
from runner.storage import restoring, sources
from runner.storage.claim import claimed
from runner.tracking import uri as tracking_uri


def reproduce(
    original: Stored, overrides: dict[str, Any], typed: list[str], uri: str | None, out: str | None
) -> Outcome:
    """Measure the original's cells again as a new sweep. `typed` are the arguments that would repeat the command."""
    # Never the store that the sweep names: it may come from anywhere.
    store = None if overrides.get("tracking") == "none" else tracking_uri.resolve(overrides.get("tracking.uri", uri))
    then = original.results
    adaptation.refuse_unused(overrides, then)
    finalists = then.best.finalists if then.best else []
    experiment = overrides.get("tracking.experiment", (then.tracking or TrackingConfig).experiment)
    results = Results(
        # The original's git state describes the code that runs. Running git here could obey a stranger's config.
        **new_header(then.git),
        arguments=["reproduce", *map(scrubbed, typed)],
        swept=then.swept,
        gate=then.gate,
        details=then.details,
        reproduces=then.sweep_id,
        sources=Sources(revisions=then.sources.revisions),
        tracking=Tracking(without_secrets(store), experiment) if store else None,
        groups=[Group(group.id, asked_baseline=next(iter(finalists), group.asked_baseline)) for group in then.groups],
        cells=[adaptation.planned(cell, overrides) for cell in then.cells if cell.id in finalists or not finalists],
    )
    _, time, suffix = results.sweep_id.split("-")
    out = out or f"multirun/{results.started[:10]}/{time[:2]}-{time[2:4]}-{time[4:]}-{suffix[:4]}"
    restoring.require_secrets(then, original.folder)
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(claimed(Path(out).expanduser().absolute()))
        # Code that needs its secrets runs from a private folder, so that they stay out of the new sweep's.
        tree = stack.enter_context(Scratch()) / "code" if restoring.is_incomplete(then.sources) else folder.source
        session = stack.enter_context(Session(store, is_stored=True))
        given_back = restoring.restore(then.sources, original.folder, tree)
        results = _running_from(tree, results, then.sources)
        results = adaptation.adapt(results, overrides, adaptation.FILE_KEYS, {})
        for warning in adaptation.changed_files(then, results, given_back):
            session.progress.say(warning)
        machines = session.start([cell.setup for cell in results.cells], check_devices=False)
        results = adaptation.adapt(results, overrides, MACHINE_AXES, machines)
        return session.measure(sources.take(results, folder, given_back), folder)


def _running_from(tree: Path, results: Results, stored: Sources) -> Results:
    """Point the cells at the restored copy of the user's code, since the originals may have changed."""

    def move(path: Path) -> Path:
        inside = stored.root and path.is_relative_to(stored.root) and str(path) not in stored.data
        return tree / path.relative_to(stored.root) if inside else path

    cells = [dataclasses.replace(cell, setup=sources.relocated(cell.setup, move)) for cell in results.cells]
    return dataclasses.replace(results, cells=cells)
