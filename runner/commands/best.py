"""`torch-matrix best KEY=VALUE ...`"""

import argparse
import contextlib
import re
from dataclasses import replace

from runner.analysis.across_sweeps.machines import tabulate
from runner.commands import add_config_dir_argument, process_start, sweep_arguments
from runner.engine.outcome import Outcome
from runner.engine.stored import lookup
from runner.matrix import app
from runner.matrix.drafts import Draft, Matrix
from runner.records.applicability import BEST
from runner.records.grouping import grouped
from runner.records.setup import LOCAL
from runner.render.answers import machines
from runner.render.formats import terminal
from runner.render.sweep import command_lines
from runner.render.sweep.blocks import Line
from runner.search.search import begun, find_best


def add_arguments(parser: argparse.ArgumentParser) -> None:
    keys = (
        "your model and task, as for a sweep; goal=latency, throughput or batch; limit.latency_ms, limit.memory_mb and "
        "limit.time_s; limit.error, limit.metric_drop or limit.kl, which allow bfloat16 and int8. "
        "An axis that you set is not "
        "searched beyond your values"
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=keys)
    add_config_dir_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    started = process_start()
    settings = sweep_arguments(arguments)
    matrix = app.load_matrix(settings, BEST)
    assert matrix
    by_host = grouped((draft.setup.host, draft) for draft in matrix.drafts)
    if len(by_host) > 1:
        return _on_each(by_host, matrix, settings, started)
    outcome = find_best(matrix, ["best", *settings], started)
    terminal.show(outcome.blocks())
    return outcome.exit_status


def _on_each(by_host: dict[str, list[Draft]], matrix: Matrix, settings: list[str], started: float) -> int:
    """Each machine has a best way of its own, and so a search in a folder of its own."""
    outcomes: dict[str, Outcome] = {}
    with contextlib.ExitStack() as stack:
        waiting = {}
        for host in sorted(by_host, key=lambda host: host == LOCAL):  # the others work while this one starts
            drafts = [replace(one, swept={k: v for k, v in one.swept.items() if k != "host"}) for one in by_host[host]]
            own = replace(matrix, drafts=drafts, folder=matrix.folder / re.sub(r"[^\w.@-]", "_", host))
            arguments = command_lines.edited(["best", *settings], ("host",), (f"host={host}",))
            waiting[host] = stack.enter_context(begun(own, arguments, started))
        for host in reversed(waiting):
            outcomes[host] = waiting[host]()
            if outcomes[host].interrupted:
                break
    ordered = [outcomes[host] for host in by_host if host in outcomes]
    answered = next((outcome for outcome in ordered if any(cell.ok for cell in outcome.results.cells)), ordered[0])
    assert answered.folder
    lookup.remember_as_latest(answered.folder)
    for outcome in ordered:
        terminal.show([[Line("answer", f"On {outcome.results.cells[0].machine}:")], *outcome.blocks(), []])
    terminal.show(machines.blocks(tabulate([("", outcome.results) for outcome in ordered], {})))
    return max(outcome.exit_status for outcome in ordered)
