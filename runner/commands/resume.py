"""`torch-matrix resume DIR [limit.KEY=VALUE ...]`"""

import argparse

from runner.commands import add_uri_argument, process_start
from runner.commands.bisect import show
from runner.engine import bisection
from runner.engine.repeating import plans
from runner.engine.repeating.resumption import resume
from runner.engine.stored import lookup
from runner.search import search
from runner.search.choosing_again import choose_again


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sweep", metavar="DIR", help="a sweep's folder, or `latest`")
    again = "other limits, under which a search that has ended chooses again from what it has built and measured"
    parser.add_argument("overrides", nargs="*", metavar="limit.KEY=VALUE", help=again)
    parser.add_argument("--trust", action="store_true", help="run the code of a sweep that someone else began")
    add_uri_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    stored = lookup.locate_folder(arguments.sweep)
    if arguments.overrides:
        return show(choose_again(stored, arguments.overrides, arguments.uri, arguments.trust, process_start()))
    if not stored.folder.plan.exists():
        return show(resume(stored, arguments.uri, arguments.trust))
    plan = plans.load(stored.folder, arguments.trust)
    return show((bisection.go_on if plan.commits else search.go_on)(plan, stored, arguments.uri))
