"""`torch-matrix ui [[NAME=]SWEEP ...] [KEY=VALUE ...]`"""

import argparse
import contextlib
import time

from runner.commands import SWEEP_HELP, add_uri_argument, sweeps_to_compare
from runner.engine.stored import lookup, two_sweeps
from runner.records import shell
from runner.records.errors import UserError
from runner.records.text import without_secrets
from runner.render.answers import comparison
from runner.render.formats import machines
from runner.storage.claim import occupying
from runner.tracking import saved_views, ui_server
from runner.tracking.tracker import Tracker
from runner.tracking.uri import is_server


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", help=f"{SWEEP_HELP} (the default)")
    parser.add_argument("--port", type=int, help="default: 5000, or any free one if that is taken")
    sweeps_to_compare.add_price_argument(parser)
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    asked = sweeps_to_compare.read(arguments.sweeps or ["latest"], arguments.price, arguments.uri)
    sweeps = asked.sweeps
    store = lookup.store_of(sweeps[0].results, arguments.uri)
    with Tracker(store) as tracker:
        runs = [_find(tracker, sweep) for sweep in sweeps]
        page = _add_comparison(tracker, asked, runs[-1]) if len(sweeps) > 1 or asked.prices else None
    if is_server(store):
        _print_links(without_secrets(store).rstrip("/"), sweeps[-1], runs, page)
        return 0
    with ui_server.serving(store, arguments.port) as (address, process), contextlib.suppress(KeyboardInterrupt):
        _print_links(address, sweeps[-1], runs, page)
        print("Ctrl-C stops the server.", flush=True)
        while process.poll() is None:  # on Windows, Ctrl-C does not end a wait
            time.sleep(0.2)
    return 0


def _find(tracker: Tracker, sweep: lookup.Stored) -> dict[str, str]:
    if found := tracker.ask("find", sweep_id=sweep.results.sweep_id):
        return found
    if (sweep.folder.path / ".lock").exists():
        with occupying(sweep.folder.path):  # raises if the sweep is running: it is logged only when it ends
            pass
    store = without_secrets(tracker.uri)
    command = shell.command("sync", sweep.folder.path, "--uri", store)
    raise UserError(f"{store} does not hold that sweep. First:\n  {command}")


def _add_comparison(tracker: Tracker, asked: sweeps_to_compare.Compared, run: dict[str, str]) -> str:
    """Log our own page to the last sweep's run and return its name. MLflow's can't tell noise from change."""
    first = asked.sweeps[0].results
    if asked.is_of_machines:
        name, text = f"machines-with-{first.sweep_id}.html", machines.render(asked.machines(), "html")
    else:
        name = f"compared-with-{first.sweep_id}.html"
        text = comparison.render(two_sweeps.compare_sweeps(first, asked.sweeps[1], asked.filters), "html")
    tracker.ask("add_page", run_id=run["run"], name=name, text=text)
    return name


def _print_links(address: str, sweep: lookup.Stored, runs: list[dict[str, str]], comparison_page: str | None) -> None:
    run = runs[-1]
    place, sweep_id = (address, run["experiment"]), sweep.results.sweep_id
    if comparison_page:
        print("Both   " if len(runs) == 2 else "Table  ", saved_views.page_link(*place, run["run"], comparison_page))
        print("MLflow ", saved_views.compare_link(address, runs))
    else:
        cells = saved_views.cells_link(*place, sweep_id, has_view=bool(run["view"]))
        print("Cells  ", cells)
        print("Charts ", f"{cells}&compareRunsMode=CHART")
        print("Report ", saved_views.page_link(*place, run["run"], sweep.folder.report.name))
        print("Sweeps ", saved_views.view_link(*place, saved_views.ALL_SWEEPS))
