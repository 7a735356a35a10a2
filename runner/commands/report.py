"""`torch-matrix report SWEEP`"""

import argparse
import sys

from runner.analysis.summary import with_group
from runner.engine import lookup
from runner.records.errors import UserError, suggest
from runner.records.results import Results
from runner.render import csv, html, json, markdown, sections, terminal

FORMATS = {"markdown": markdown.render, "csv": csv.render, "json": json.render, "html": html.render}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", nargs="?", default="latest", help=lookup.SWEEP_HELP)
    parser.add_argument("--format", choices=["table", *FORMATS], default="table")
    parser.add_argument(
        "--baseline", metavar="NAME", help="compare with this cell, in every group that has one so named"
    )
    lookup.add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    stored = lookup.locate(arguments.sweep, arguments.uri)
    results = _rebased(stored, arguments.baseline) if arguments.baseline else stored.results
    if arguments.format == "table":
        terminal.show(sections.sweep_blocks(results, brief=False))
    else:
        sys.stdout.buffer.write(FORMATS[arguments.format](results).encode(errors="backslashreplace"))
    return 0


def _rebased(stored: lookup.Stored, name: str) -> Results:
    results = stored.results
    named = [cell for cell in results.cells if name in (cell.name, cell.way, cell.id)]
    if not named:
        raise UserError(f"No cell is named {name}. {suggest(name, dict.fromkeys(cell.way for cell in results.cells))}")
    if not any(cell.ok for cell in named):
        raise UserError(f"{name} cannot be the baseline: it is {named[0].status} ({named[0].reason}).")
    for cell in named:
        if cell.ok:
            samples = stored.folder.read_samples(cell.group)
            if samples is None:
                raise UserError("--baseline needs the samples/ beside results.json. Give the sweep's folder or run id.")
            results = with_group(results, cell.group, samples, cell.id)
    return results
