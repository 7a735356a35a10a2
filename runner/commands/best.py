"""`torch-matrix best KEY=VALUE ...`"""

import argparse

from runner.commands import add_config_dir_argument, process_start, sweep_arguments
from runner.matrix import app
from runner.records.applicability import BEST
from runner.render.formats import terminal
from runner.search.search import find_best


def add_arguments(parser: argparse.ArgumentParser) -> None:
    keys = (
        "your model and task, as for a sweep; goal=latency, throughput or batch; limit.latency_ms, limit.memory_mb and "
        "limit.time_s; limit.error or limit.metric_drop, which allow bfloat16 and int8. An axis that you set is not "
        "searched beyond your values"
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=keys)
    add_config_dir_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    started = process_start()
    settings = sweep_arguments(arguments)
    matrix = app.load_matrix(settings, BEST)
    assert matrix
    outcome = find_best(matrix, ["best", *settings], started)
    terminal.show(outcome.blocks())
    return outcome.exit_status
