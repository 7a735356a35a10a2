"""`torch-matrix bisect GOOD BAD KEY=VALUE ...`"""

import argparse

from runner.commands import add_config_dir_argument, sweep_arguments
from runner.engine.bisection import bisect
from runner.engine.outcome import Outcome
from runner.matrix import app
from runner.records.applicability import BISECT
from runner.records.errors import UserError
from runner.render import output
from runner.render.formats import terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("good", metavar="GOOD", help="a git revision at which the model was fast")
    parser.add_argument("bad", metavar="BAD", help="a later one, at which it is slower")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="your model, as for a sweep")
    add_config_dir_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    if "=" in arguments.good + arguments.bad:
        raise UserError("bisect takes two revisions first: torch-matrix bisect GOOD BAD model=custom ...")
    settings = sweep_arguments(arguments)
    matrix = app.load_matrix(settings, BISECT)
    assert matrix
    typed = ["bisect", arguments.good, arguments.bad, *settings]
    return show(bisect(matrix, arguments.good, arguments.bad, typed))


def show(outcome: Outcome) -> int:
    """Print the outcome and return the exit status. A culprit's hash is printed last, for other programs to read."""
    terminal.show(outcome.blocks())
    if outcome.results.bisection and outcome.results.bisection.culprit:
        output.write(f"{outcome.results.bisection.culprit}\n")
    return outcome.exit_status
