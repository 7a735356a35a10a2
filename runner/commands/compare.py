"""`torch-matrix compare [NAME=]SWEEP ... [KEY=VALUE ...]`"""

import argparse

from runner.commands import SWEEP_HELP, add_uri_argument, sweeps_to_compare
from runner.engine.stored import two_sweeps
from runner.records.errors import UserError
from runner.render import output
from runner.render.answers import comparison, machines
from runner.render.formats import machines as machine_formats
from runner.render.formats import terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    words = f"{SWEEP_HELP}. NAME=SWEEP names its machine. KEY=VALUE keeps only some groups, as in batch_size=1,64"
    parser.add_argument("sweeps", metavar="SWEEP", nargs="+", help=words)
    parser.add_argument("--format", choices=[*comparison.FORMATS, "csv"], default="table")
    sweeps_to_compare.add_price_argument(parser)
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    asked, form = sweeps_to_compare.read(arguments.sweeps, arguments.price, arguments.uri), arguments.format
    if asked.is_of_machines or form == "csv":
        table = asked.machines()
        if form == "table":
            terminal.show(machines.blocks(table))
        else:
            output.write(machine_formats.render(table, form), as_utf8=True)
        return 0
    if len(asked.sweeps) < 2:
        raise UserError("That sweep ran on one machine. Name a second sweep to compare it with.")
    found = two_sweeps.compare_sweeps(asked.sweeps[0].results, asked.sweeps[1], asked.filters)
    if form == "table":
        terminal.show(comparison.blocks(found))
    else:
        output.write(comparison.render(found, form), as_utf8=True)
    return 0
