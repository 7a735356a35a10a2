"""`torch-matrix report SWEEP`"""

import argparse

from runner.commands import SWEEP_HELP, add_uri_argument
from runner.engine.stored import lookup
from runner.engine.stored.baselines import with_baseline
from runner.engine.stored.partial import so_far
from runner.records import shell
from runner.records.errors import UserError
from runner.records.results import Cell, Results
from runner.render import output, recipe
from runner.render.formats import csv, html, json, markdown, terminal
from runner.render.sweep import sections

FORMATS = {"markdown": markdown.render, "csv": csv.render, "json": json.render, "html": html.render}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="SWEEP", nargs="?", default="latest", help=SWEEP_HELP)
    parser.add_argument("--format", choices=["table", *FORMATS], default="table")
    parser.add_argument("--baseline", metavar="NAME", help="compare with this cell, in every group that has it")
    parser.add_argument("--recipe", metavar="NAME", help="print the code that runs a model as this cell did")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    stored = lookup.locate(arguments.sweep, arguments.uri)
    if arguments.recipe:
        output.write(recipe.render(_one_cell(stored.results, arguments.recipe), stored.results), as_utf8=True)
        return 0
    results = with_baseline(stored, arguments.baseline) if arguments.baseline else stored.results
    if arguments.format not in ("json", "csv"):
        results = so_far(results, stored.folder)
    if arguments.format == "table":
        terminal.show(sections.sweep_blocks(results))
    else:
        output.write(FORMATS[arguments.format](results), as_utf8=True)
    return 0


def _one_cell(results: Results, name: str) -> Cell:
    cell, *others = lookup.cells_named(results, name)
    if others:
        raise UserError(f"Several groups have {name}. Give a cell's whole name, such as {shell.quoted(cell.name)}.")
    if not cell.ok:
        raise UserError(f"{name} gets no best.py: it is {cell.status} ({cell.reason}).")
    return cell
