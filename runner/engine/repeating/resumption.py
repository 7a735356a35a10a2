"""Measuring what an interrupted sweep left, if nothing that can change speed has changed."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from runner.analysis.across_sweeps.comparison import environment_differences, package_differences
from runner.engine import environments
from runner.engine.outcome import Outcome
from runner.engine.session import Session
from runner.engine.stored import lookup
from runner.engine.stored.partial import so_far
from runner.machine import host
from runner.machine.scratch import Scratch
from runner.matrix import app
from runner.matrix.launcher import Launcher
from runner.records.codec import plain
from runner.records.errors import UserError
from runner.records.machine import Machine
from runner.records.results import Results
from runner.records.setup import LOCAL, Setup
from runner.storage import claim, read_files, restoring, sources, trust

# A model's own code may set flags and load libraries, so only a measured cell knows them.
UNKNOWN_BEFORE_MEASURING = ("flags", "cuda_libraries", "libraries")
OTHER_FILES = "its model's files are not what they were"


def resume(stored: lookup.Stored, uri: str | None, trusted: bool) -> Outcome:
    results, launcher = stored.results, None
    if results.best and not (results.best.confirmed or results.best.recipe):
        if results.best.stopped == "limit" and stored.folder.ended_plan.exists():
            raise UserError("This search ran out of time. To go on, add a new limit.time_s, or limit.time_s=null.")
        raise UserError("This search has ended without an answer, and cannot go on. Run its command again.")
    if setups := [cell.setup for cell in results.cells if cell.status == "pending"]:
        command = [f"the Hydra command line {' '.join(results.arguments)}"] if results.launched_elsewhere else []
        trust.require(trust.code_in(results) + command, trusted or trust.is_own(results))
        if results.launched_elsewhere:
            sys.path.append(str(Path.cwd()))  # trusted now, and the launcher may be the user's own plugin
            launcher = app.load_launcher(results.arguments)
    with unchanged_session(stored, results, setups, uri, launcher) as session:
        return session.measure(results, stored.folder)


@contextlib.contextmanager
def unchanged_session(
    stored: lookup.Stored, begun: Results, setups: list[Setup], uri: str | None, launcher: Launcher | None = None
) -> Iterator[Session]:
    """Open a session for the setups. Refuse if the model's files or the environment have changed since `begun`."""
    is_a_reproduction = bool(begun.sources.files_from)
    if setups:
        if not is_a_reproduction:
            read = stored.results.sources
            of_reads = read_files.changes(read) or read_files.rewritten(read)
            _refuse([*sources.changes(begun.sources, stored.folder), *of_reads], OTHER_FILES)
        restoring.require_secrets(begun, stored.folder)
    store = lookup.store_of(begun, uri) if begun.tracking else None
    with claim.occupying(stored.folder.path), Session(store, launcher, is_stored=True) as session:
        if setups and is_a_reproduction:
            restored = restoring.restore(begun, stored.folder, session.enter_context(Scratch()) / "files")
            _refuse(restored.warnings if restored.sources != begun.sources else [], OTHER_FILES)
            session.workspace = restored.workspace
        if setups:
            here = [session.placed(setup) for setup in setups if setup.host == LOCAL]
            refuse_another_environment(
                stored, session.start(setups, requests=environments.requests_for(here, begun.locks))
            )
        yield session


def refuse_another_environment(stored: lookup.Stored, machines: dict[str, Machine]) -> None:
    _refuse(_environment_changes(so_far(stored.results, stored.folder), machines), "the environment has changed")


def _environment_changes(results: Results, machines: dict[str, Machine]) -> list[str]:
    changes = []
    for cell in results.cells:
        if (machine := machines.get(cell.setup.interpreter)) and not machine.problem:
            where = dict(plain(machine.resolve(cell.setup)))
            if cell.environment and cell.setup.threads == "auto" and cell.setup.runs_own_code:
                where["threads"] = cell.environment["threads"]  # it may have been the model's own choice
            where["gpu"] = machine.gpu_names.get(where["device"])
            now = machine.environment | where | host.describe(None, machine.packages)
            # A cell that has not run has no environment, so its planned axes are compared. A host's are still `auto`.
            planned = {key: cell.axes[key] for key in where if cell.axes.get(key, "auto") != "auto"}
            then = cell.environment or now | planned
            lock = results.lock_of(cell)
            packages = lock.packages if lock else {}
            for found in environment_differences([then], [now]) + package_differences(packages, machine.packages):
                if found.matters and not found.key.startswith(UNKNOWN_BEFORE_MEASURING):
                    changes.append(f"{found.key} was {found.a} and is {found.b}")
    return list(dict.fromkeys(changes))


def _refuse(changes: list[str], because: str) -> None:
    if changes:
        listing = "".join(f"  {change}\n" for change in changes)
        raise UserError(f"This sweep cannot go on, because {because}:\n{listing}Put that back, or start a new sweep.")
