"""`torch-matrix reproduce SWEEP`"""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from runner.analysis.comparison import compare
from runner.commands.compare import on_the_baselines_of
from runner.engine import adaptation, lookup, new_sweep, session
from runner.matrix.schema import TrackingConfig
from runner.records.results import Group, Results, Sources, Tracking
from runner.records.secrets import without_secrets
from runner.render import comparison
from runner.storage import sources, trust
from runner.storage.claim import claimed
from runner.storage.folder import SweepFolder
from runner.tracking import uri as tracking_uri


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", help=lookup.SWEEP_HELP)
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help=f"for {', '.join(adaptation.CELL_KEYS + adaptation.SWEEP_KEYS)}",
    )
    parser.add_argument("--out", metavar="DIR", help="the new sweep's folder")
    parser.add_argument("--trust", action="store_true", help="run code that came with the sweep")
    lookup.add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    overrides = adaptation.parse(arguments.overrides)
    original = lookup.locate(arguments.sweep, arguments.uri)
    trust.require(trust.code_in(original.results), arguments.trust)
    # Never the store that the sweep names: it may come from anywhere.
    store = (
        None
        if overrides.get("tracking") == "none"
        else tracking_uri.resolve(overrides.get("tracking.uri", arguments.uri))
    )
    results = _plan(original.results, arguments, overrides, store)
    _, time, suffix = results.sweep_id.split("-")
    out = arguments.out or f"multirun/{results.started[:10]}/{time[:2]}-{time[2:4]}-{time[4:]}-{suffix[:4]}"

    with claimed(Path(out).expanduser().absolute()) as folder, session.Engine(store) as running:
        results = _from_snapshot(results, original, folder)
        results = adaptation.adapt(results, overrides, ("python", "model.checkpoint", "model.path"), {})
        for warning in adaptation.changed_data(original.results, results):
            running.progress.say(warning)
        machines = running.start([cell.setup for cell in results.cells], check_devices=False)
        results = adaptation.adapt(results, overrides, adaptation.MACHINE_KEYS, machines)
        outcome = running.measure(sources.take(results, folder), folder)
    ours = on_the_baselines_of(original.results, lookup.Stored(folder, outcome.results))
    return outcome.present(outcome, comparison.blocks(compare(original.results, ours)))


def _plan(original: Results, arguments: argparse.Namespace, overrides: dict[str, Any], store: str | None) -> Results:
    experiment = overrides.get("tracking.experiment", (original.tracking or TrackingConfig).experiment)
    typed = [arguments.sweep, *arguments.overrides, *(["--trust"] if arguments.trust else [])]
    return Results(
        **new_sweep.new_header(),
        arguments=["reproduce", *map(without_secrets, typed)],
        swept=original.swept,
        gate=original.gate,
        reproduces=original.sweep_id,
        sources=Sources(revisions=original.sources.revisions),
        tracking=Tracking(without_secrets(store), experiment) if store else None,
        groups=[Group(group.id, asked_baseline=group.asked_baseline) for group in original.groups],
        cells=[adaptation.planned(cell) for cell in original.cells],
    )


def _from_snapshot(results: Results, original: lookup.Stored, folder: SweepFolder) -> Results:
    """The cells run the stored copy of the user's code, whatever has become of the original files."""
    sources = original.results.sources
    sources.restore(sources, original.folder, folder)

    def move(path: Path) -> Path:
        inside = sources.root and path.is_relative_to(sources.root) and str(path) not in sources.data
        return folder.source / path.relative_to(sources.root) if inside else path

    cells = [dataclasses.replace(cell, setup=sources.relocated(cell.setup, move)) for cell in results.cells]
    return dataclasses.replace(results, cells=cells)
