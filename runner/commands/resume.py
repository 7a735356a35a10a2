"""`torch-matrix resume DIR`"""

import argparse
import dataclasses

from runner.analysis.comparison import environment_differences
from runner.engine import lookup, session
from runner.engine.application import with_sweeper
from runner.machine import host
from runner.matrix.launcher import Sweeper
from runner.records.errors import UserError
from runner.records.machine import Machine
from runner.records.results import Results
from runner.storage import sources, trust

# A model's own code may set flags and load libraries, so only a measured cell knows them.
UNKNOWN_BEFORE_MEASURING = ("flags", "cuda_libraries", "gpu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="DIR", help="a sweep's folder, or `latest`")
    parser.add_argument("--trust", action="store_true", help="run the code of a sweep that someone else began")
    lookup.add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    stored = lookup.locate_folder(arguments.sweep)
    results = stored.results
    if any(cell.status == "pending" for cell in results.cells):
        launcher = [f"the Hydra command line {' '.join(results.arguments)}"] if results.launched_elsewhere else []
        trust.require(trust.code_in(results) + launcher, arguments.trust or trust.is_own(results))
        _refuse(sources.changes(results.sources), "its model's files are not what they were")
        if results.launched_elsewhere:
            return with_sweeper(results.arguments, lambda sweeper: _resume(stored, arguments.uri, sweeper)) or 0
    return _resume(stored, arguments.uri, None)


def _resume(stored: lookup.Stored, uri: str | None, sweeper: Sweeper | None) -> int:
    results = stored.results
    with session.Engine(lookup.store_of(results, uri) if results.tracking else None, sweeper) as running:
        running.occupy(stored.folder)
        if setups := [cell.setup for cell in results.cells if cell.status == "pending"]:
            _refuse(_environment_changes(results, running.start(setups)), "the environment has changed")
        outcome = running.measure(results, stored.folder)
    return outcome.present(outcome)


def _environment_changes(results: Results, machines: dict[str, Machine]) -> list[str]:
    changes = []
    for cell in results.cells:
        if machine := machines.get(cell.setup.python):
            where = machine.resolve(cell.setup)
            if cell.environment and cell.setup.threads == "auto" and cell.setup.runs_own_code:
                where["threads"] = cell.environment["threads"]  # it may have been the model's own choice
            now = machine.environment | where | host.describe(None, machine.packages)
            # A cell that has not run has only its plan to go by.
            then = cell.environment or now | {key: cell.axes[key] for key in where if key in cell.axes}
            pair = ([dataclasses.replace(cell, environment=environment)] for environment in (then, now))
            changes += [
                f"{found.key} was {found.a} and is {found.b}"
                for found in environment_differences(*pair)
                if found.matters and not found.key.startswith(UNKNOWN_BEFORE_MEASURING)
            ]
    return list(dict.fromkeys(changes))


def _refuse(changes: list[str], because: str) -> None:
    if changes:
        listing = "".join(f"  {change}\n" for change in changes)
        raise UserError(f"This sweep cannot go on, because {because}:\n{listing}Put that back, or start a new sweep.")
