"""`torch-matrix ui [SWEEP [SWEEP]]`"""

import argparse
import contextlib

from runner.commands import SWEEP_HELP, add_uri_argument
from runner.engine import lookup
from runner.records.errors import UserError
from runner.records.text import without_secrets
from runner.tracking import saved_views, ui_server
from runner.tracking.tracker import Tracker
from runner.tracking.uri import is_server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help=f"{SWEEP_HELP} (the default)")
    parser.add_argument("--port", type=int, help="default: 5000, or any free one if that is taken")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    if len(arguments.sweeps) > 2:
        raise UserError("ui shows one sweep, or two side by side. Name at most two.")
    sweeps = [lookup.locate(name, arguments.uri) for name in arguments.sweeps or ["latest"]]
    store = lookup.store_of(sweeps[0].results, arguments.uri)
    with Tracker(store) as tracker:
        runs = [_find(tracker, sweep) for sweep in sweeps]
    if is_server(store):
        _print_links(without_secrets(store).rstrip("/"), sweeps, runs)
        return 0
    with ui_server.serving(store, arguments.port) as (address, process), contextlib.suppress(KeyboardInterrupt):
        _print_links(address, sweeps, runs)
        print("Ctrl-C stops the server.", flush=True)
        process.wait()
    return 0


def _find(tracker: Tracker, sweep: lookup.Stored) -> dict[str, str]:
    if found := tracker.ask("find", sweep_id=sweep.results.sweep_id):
        return found
    command = f"torch-matrix sync {sweep.folder.path} --uri {tracker.uri}"
    raise UserError(f"{tracker.uri} does not hold that sweep. First: {command}")


def _print_links(address: str, sweeps: list[lookup.Stored], runs: list[dict[str, str]]) -> None:
    if len(runs) == 2:
        run_ids, experiments = [run["run"] for run in runs], [run["experiment"] for run in runs]
        print("Both   ", saved_views.comparison_link(address, run_ids, experiments))
    else:
        place = address, runs[0]["experiment"], sweeps[0].results.sweep_id
        print("Cells  ", saved_views.sweep_link(*place))
        print("Charts ", saved_views.charts_link(*place))
