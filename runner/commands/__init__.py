"""One file for each command. It reads the arguments, calls the engine and prints.

A command's file defines `add_arguments(parser)` and `run(arguments)`, which returns the exit status.
"""

import argparse
import time

COMMANDS = {
    "best": "find the fastest correct way to run a model, and write its code",
    "report": "print a finished sweep again, in any format",
    "compare": "what differs between two sweeps; or a table of several machines",
    "history": "each cell over the sweeps in MLflow, and when its speed changed",
    "bisect": "find the commit at which your model got slower",
    "reproduce": "measure a sweep's cells here, then compare",
    "resume": "measure what an interrupted sweep left",
    "sync": "log to MLflow what is not there yet",
    "ui": "serve the MLflow UI and print the link to one sweep, or to two",
    "clean": "list what environments and builds take on disk, or remove them",
    "doctor": "what this machine offers, and how small a difference it resolves",
}
SWEEP_HELP = "a sweep's folder, its results.json or sweep.zip, its id or MLflow run id, or `latest`"


def process_start() -> float:
    """When this command began, on the monotonic clock: our own imports count against a time limit too."""
    return time.monotonic() - time.process_time()


def add_uri_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--uri", help="the MLflow store (default: MLFLOW_TRACKING_URI, the sweep's own, or mlflow.db)")


def add_config_dir_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config-dir", "-cd", metavar="DIR", help="your own config files")


def sweep_arguments(arguments: argparse.Namespace) -> list[str]:
    """Return --config-dir, the overrides and what follows `--` in `best` or `bisect`, as a sweep's command line."""
    config_dir = ["--config-dir", arguments.config_dir] if arguments.config_dir else []
    return [*config_dir, *arguments.overrides, *arguments.rest]
