"""`torch-matrix report SWEEP`"""

import argparse

from runner.commands import SWEEP_HELP, add_uri_argument
from runner.engine import lookup
from runner.engine.baselines import with_baseline
from runner.engine.partial import so_far
from runner.render import csv, html, json, markdown, output, sections, terminal

FORMATS = {"markdown": markdown.render, "csv": csv.render, "json": json.render, "html": html.render}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", nargs="?", default="latest", help=SWEEP_HELP)
    parser.add_argument("--format", choices=["table", *FORMATS], default="table")
    parser.add_argument("--baseline", metavar="NAME", help="compare with this cell, in every group that has it")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    stored = lookup.locate(arguments.sweep, arguments.uri)
    results = with_baseline(stored, arguments.baseline) if arguments.baseline else stored.results
    if arguments.format not in ("json", "csv"):
        results = so_far(results, stored.folder)
    if arguments.format == "table":
        terminal.show(sections.sweep_blocks(results, brief=False))
    else:
        output.write(FORMATS[arguments.format](results), as_utf8=True)
    return 0
