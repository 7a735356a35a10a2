"""`torch-matrix compare SWEEP SWEEP [KEY=VALUE ...]`"""

import argparse

from runner.commands import SWEEP_HELP, add_uri_argument
from runner.engine.stored import lookup, two_sweeps
from runner.render import output
from runner.render.answers import comparison
from runner.render.formats import terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweeps", metavar="SWEEP", nargs=2, help=SWEEP_HELP)
    parser.add_argument("filters", nargs="*", metavar="KEY=VALUE", help="only these groups, as in batch_size=1,64")
    parser.add_argument("--format", choices=comparison.FORMATS, default="table")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    a, b = (lookup.locate(name, arguments.uri) for name in arguments.sweeps)
    found = two_sweeps.compare_sweeps(a.results, b, arguments.filters)
    if arguments.format == "table":
        terminal.show(comparison.blocks(found))
    else:
        output.write(comparison.render(found, arguments.format), as_utf8=True)
    return 0
