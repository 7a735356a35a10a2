"""`torch-matrix resume DIR`"""

import argparse

from runner.commands import add_uri_argument
from runner.commands.bisect import show
from runner.engine import bisection
from runner.engine.repeating import plans
from runner.engine.repeating.resumption import resume
from runner.engine.stored import lookup
from runner.search import search


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="DIR", help="a sweep's folder, or `latest`")
    parser.add_argument("--trust", action="store_true", help="run the code of a sweep that someone else began")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    stored = lookup.locate_folder(arguments.sweep)
    if not stored.folder.plan.exists():
        return show(resume(stored, arguments.uri, arguments.trust))
    plan = plans.load(stored.folder, arguments.trust)
    return show((bisection.go_on if plan.commits else search.go_on)(plan, stored, arguments.uri))
