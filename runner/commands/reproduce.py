"""`torch-matrix reproduce SWEEP`"""

import argparse

from runner.commands import SWEEP_HELP, add_uri_argument
from runner.engine.repeating import adaptation
from runner.engine.repeating.reproduction import reproduce
from runner.engine.stored import lookup, two_sweeps
from runner.render.answers import comparison
from runner.render.formats import terminal
from runner.storage import trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", help=SWEEP_HELP)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=f"for {', '.join(adaptation.KEYS)}")
    parser.add_argument("--out", metavar="DIR", help="the new sweep's folder")
    parser.add_argument("--trust", action="store_true", help="run code that came with the sweep")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    overrides = adaptation.parse(arguments.overrides)
    original = lookup.locate(arguments.sweep, arguments.uri)
    trust.require(trust.code_in(original.results), arguments.trust)
    typed = [arguments.sweep, *arguments.overrides, *(["--trust"] if arguments.trust else [])]
    outcome = reproduce(original, overrides, typed, arguments.uri, arguments.out)
    assert outcome.folder
    found = two_sweeps.compare_sweeps(original.results, lookup.Stored(outcome.folder, outcome.results), [])
    terminal.show(outcome.blocks(comparison.blocks(found)))
    return outcome.exit_status
