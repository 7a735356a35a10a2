"""`torch-matrix history [KEY=VALUE ...]`"""

import argparse

from runner.engine.stored.history import load_history
from runner.render import output
from runner.render.answers import history
from runner.render.formats import terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    example = "only cells with these values, such as mode=trace,script, env.gpu='*A100*' or tracking.experiment=nightly"
    parser.add_argument("filters", nargs="*", metavar="KEY=VALUE", help=example)
    parser.add_argument("--format", choices=["table", *history.FORMATS], default="table")
    parser.add_argument("--uri", help="the MLflow store (default: MLFLOW_TRACKING_URI, or mlflow.db)")


def run(arguments: argparse.Namespace) -> int:
    found = load_history(arguments.filters, arguments.uri)
    if arguments.format == "table":
        terminal.show(history.blocks(found))
    else:
        output.write(history.FORMATS[arguments.format](found), as_utf8=True)
    return 0
