"""`torch-matrix compare SWEEP SWEEP`"""

import argparse
import sys

from runner.analysis.comparison import compare
from runner.analysis.summary import with_group
from runner.engine import lookup
from runner.records.results import Results
from runner.render import comparison, terminal


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweeps", metavar="SWEEP", nargs=2, help=lookup.SWEEP_HELP)
    parser.add_argument("--format", choices=comparison.FORMATS, default="table")
    lookup.add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    a, b = (lookup.locate(name, arguments.uri) for name in arguments.sweeps)
    found = compare(a.results, on_the_baselines_of(a.results, b))
    if arguments.format == "table":
        terminal.show(comparison.blocks(found))
    else:
        sys.stdout.buffer.write(comparison.render(found, arguments.format).encode(errors="backslashreplace"))
    return 0


def on_the_baselines_of(a: Results, b: lookup.Stored) -> Results:
    """Where B has A's baseline but compared with another cell, its speedups are worked out again."""
    results, wanted = b.results, {group.baseline for group in a.groups}
    for group, cells in b.results.by_group():
        baseline = next((cell.id for cell in cells if cell.ok and cell.id in wanted), None)
        if baseline and group.baseline not in wanted and (samples := b.folder.read_samples(group.id)):
            results = with_group(results, group.id, samples, baseline)
    return results
