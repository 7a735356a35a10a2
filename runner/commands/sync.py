"""`torch-matrix sync DIR`"""

import argparse

from runner.commands import add_uri_argument
from runner.engine import outputs, registering
from runner.engine.stored import lookup
from runner.matrix.schema import TrackingConfig
from runner.records.text import printable, without_secrets
from runner.render import output
from runner.render.progress import Progress
from runner.storage.folder import read_results
from runner.tracking.tracker import Tracker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="DIR", help="a sweep's folder, or `latest`")
    parser.add_argument("--experiment", help="default: the sweep's own")
    parser.add_argument("--register", metavar="NAME", help="also upload the folder of `best`, and register it")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    stored = lookup.locate_folder(arguments.sweep)
    results, folder = stored.results, stored.folder
    if arguments.register is not None:
        registering.refuse_bad_name(arguments.register)
        registering.refuse_unfit(results)
    if not folder.report.exists() or read_results(folder.results) != results:  # killed before it wrote its outputs
        outputs.write_all(results, folder)
    experiment = arguments.experiment or (results.tracking or TrackingConfig).experiment
    with Tracker(lookup.store_of(results, arguments.uri)) as tracker:
        Progress().say_wrapped(outputs.what_is_logged(results, tracker.uri))
        logged = outputs.log(tracker, results, folder, experiment)
        output.write(f"{printable(without_secrets(tracker.uri))} has this sweep as run {logged['run']}\n")
        if arguments.register:
            model = registering.register(tracker, results, folder, logged["run"], arguments.register)
            output.write(f"Its winner is {model}\n")
    return 0
