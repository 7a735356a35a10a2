"""Measuring a stored sweep's cells again, from its own copy of the user's code."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from runner.engine import environments
from runner.engine.new_sweep import new_header
from runner.engine.outcome import Outcome
from runner.engine.repeating import adaptation, software
from runner.engine.session import Session, deadline_of
from runner.engine.stored.lookup import Stored
from runner.machine.scratch import Scratch
from runner.matrix.schema import TrackingConfig
from runner.records.errors import UserError
from runner.records.machine import MACHINE_AXES
from runner.records.results import Group, Results, Tracking
from runner.records.setup import CURRENT, LOCAL
from runner.records.text import scrubbed, without_secrets
from runner.storage import restoring, sources
from runner.storage.claim import claimed
from runner.storage.workspace import stored_files
from runner.tracking import uri as tracking_uri


def of_one_machine(results: Results) -> Results:
    """What there is to reproduce: the cells of the first host that has measured any, under their names there."""
    by_host = results.by_host()
    chosen = next((own for own in by_host.values() if any(cell.ok for cell in own.cells)), next(iter(by_host.values())))
    if len(by_host) == 1:
        return software.of_the_first(chosen)

    def without_host(cell_name: str) -> str:
        return " ".join(word for word in cell_name.split(" ") if not word.startswith("host="))

    cells = [dataclasses.replace(cell, name=without_host(cell.name) or cell.way) for cell in chosen.cells]
    return dataclasses.replace(chosen, cells=cells, swept=[key for key in chosen.swept if key != "host"])


def plan(then: Results, overrides: dict[str, Any], typed: list[str], uri: str | None) -> tuple[Results, str | None]:
    """The new sweep, and its store. `typed` are the arguments that would repeat the command."""
    # Never the store that the sweep names: it may come from anywhere.
    store = None if overrides.get("tracking") == "none" else tracking_uri.resolve(overrides.get("tracking.uri", uri))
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
        sources=then.sources,
        tracking=Tracking(without_secrets(store), experiment) if store else None,
        groups=[Group(group.id, asked_baseline=next(iter(finalists), group.asked_baseline)) for group in then.groups],
        cells=[adaptation.planned(cell, overrides) for cell in then.cells if cell.id in finalists or not finalists],
    )
    return software.in_each(overrides.get("environment", [CURRENT]), results, then), store


def reproduce(
    original: Stored,
    results: Results,
    store: str | None,
    overrides: dict[str, Any],
    out: str | None,
    files: str | None,
    started: float,
) -> Outcome:
    """Measure the planned `results` into the folder `out`. `files` is the folder of those that are not stored."""
    assert all(cell.setup.host == LOCAL for cell in results.cells)
    files_from = Path(files or ".").expanduser().resolve()
    if not files_from.is_dir():
        raise UserError(f"--files takes a folder, and {files} is none.")
    _, time, suffix = results.sweep_id.split("-")
    out = out or f"multirun/{results.started[:10]}/{time[:2]}-{time[2:4]}-{time[4:]}-{suffix[:4]}"
    results = dataclasses.replace(results, sources=dataclasses.replace(results.sources, files_from=str(files_from)))
    results, warnings = adaptation.with_places(adaptation.adapt(results, overrides, ("python",), {}), overrides)
    restoring.require_secrets(results, original.folder)
    with contextlib.ExitStack() as stack:
        restored = restoring.restore(results, original.folder, stack.enter_context(Scratch()) / "files")
        folder = stack.enter_context(claimed(Path(out).expanduser().absolute()))
        for name in stored_files(results.sources, original.folder):
            sources.copy(original.folder.source / name, folder.source / name)
        session = stack.enter_context(Session(store, is_stored=True))
        session.workspace = restored.workspace
        for warning in *warnings, *restored.warnings:
            session.progress.say(warning)
        results = software.with_needs(
            dataclasses.replace(results, sources=restored.sources), original.results, session.placed
        )
        setups = [cell.setup for cell in results.cells]
        requests = environments.requests_for(map(session.placed, setups), results.locks)
        machines = session.start(setups, False, deadline_of(setups[0], started), requests)
        for line in software.differences(results, original.results, machines):
            session.progress.say_wrapped(line)
        return session.measure(adaptation.adapt(results, overrides, MACHINE_AXES, machines), folder)
