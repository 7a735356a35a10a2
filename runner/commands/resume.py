"""`torch-matrix resume DIR`"""

import argparse

from runner.commands import add_uri_argument
from runner.engine.repeating.resumption import resume
from runner.engine.stored import lookup
from runner.render.formats import terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="DIR", help="a sweep's folder, or `latest`")
    parser.add_argument("--trust", action="store_true", help="run the code of a sweep that someone else began")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    outcome = resume(lookup.locate_folder(arguments.sweep), arguments.uri, arguments.trust)
    terminal.show(outcome.blocks())
    return outcome.exit_status
