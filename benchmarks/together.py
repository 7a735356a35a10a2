"""Cells of two processes, against plain programs that run before and after them, and against themselves."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import fmean, median
from typing import Any

from benchmarks.plain_processes import PERIOD_S
from benchmarks.rows import Figure, Row
from benchmarks.trials import HERE, SIX_ALIKE, sweep

PLAIN = str(HERE / "plain_processes.py")
STARTING_S, TURNS = 10, 8
STALLING = "model=custom", f"model.factory={PLAIN}:Stalling", "model.input_shape=[256]", "batch_size=64"
SMALL = "model=custom", f"model.factory={HERE / 'workloads.py'}:Lagging", "model.input_shape=[256]", "batch_size=64"


def _plain_ratio(name: str) -> float:
    """Two workers of one thread over one of two. They take turns, since the machine's speed drifts within seconds."""
    first, second = sorted(os.sched_getaffinity(0))[:2]
    start = time.time() + STARTING_S
    places = (1, first, start), (1, second, start), (2, f"{first},{second}", start + PERIOD_S / 2)
    commands = ([sys.executable, PLAIN, "serve", name, *map(str, (*place, TURNS))] for place in places)
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    *apart, whole = (float(worker.communicate()[0]) for worker in workers)
    return sum(apart) / whole


def _instances_trial(name: str, model: tuple[str, ...], _: int) -> list[dict[str, Any]]:
    before = _plain_ratio(name)
    ours = sweep(*model, "instances=1,2", "allocator=system").cells[1]["speedup"]["value"]
    return [{"ours": ours, "plain": fmean([before, _plain_ratio(name)])}]


def _plain_step_ms() -> float:
    rendezvous = "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29571"
    command = [sys.executable, "-m", "torch.distributed.run", *rendezvous, PLAIN, "train", "2", "20"]
    return float(subprocess.check_output(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}))


def _ranks_trial(_: int) -> list[dict[str, Any]]:
    before = _plain_step_ms()
    (cell,) = sweep("model=resnet18", "task=train", "batch_size=2", "ranks=2", "allocator=system").cells
    return [{"ours": cell["step_ms"]["median"], "plain": fmean([before, _plain_step_ms()])}]


def _against_plain(name: str, tolerance: float) -> Any:
    def summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
        ratio = median(one["ours"] / one["plain"] for one in found)
        pairs = "; ".join(f"{one['ours']:.4g} against {one['plain']:.4g}" for one in found)
        yield Figure(name, f"{ratio:.3f} ({pairs})", f"within {tolerance:.0%}", abs(ratio - 1) <= tolerance)

    return summarize


def _lagging_trial(number: int) -> list[dict[str, Any]]:
    planted = (0, 1, -1)[number % 3]
    (cell,) = sweep(*SMALL, "task=train", "ranks=2", f"+model.kwargs.rank={planted}", "measure.templates=2").cells
    return [{"planted": planted, "named": cell["scaling"]["lagging_rank"]}]


def _summarize_lagging(found: list[dict[str, Any]]) -> Iterator[Figure]:
    planted, even = ([one for one in found if (one["planted"] >= 0) == side] for side in (True, False))
    named, blamed = (
        sum(one["named"] == one["planted"] for one in planted),
        sum(one["named"] is not None for one in even),
    )
    yield Figure("a rank that is 20% slower, named", f"{named} of {len(planted)}", "always", named == len(planted))
    yield Figure("a rank named where none lags", f"{blamed} of {len(even)}", "never", not blamed)


def _identical_trial(number: int) -> list[dict[str, Any]]:
    way = ("task=train", "ranks=2") if number % 2 else ("instances=2",)
    return [{"verdict": cell["speedup"]["verdict"]} for cell in sweep(*SMALL, *way, SIX_ALIKE).cells[1:]]


def _summarize_identical(found: list[dict[str, Any]]) -> Iterator[Figure]:
    false = sum(one["verdict"] in ("faster", "slower") for one in found)
    yield Figure("identical cells called faster or slower", f"{false} of {len(found)}", "never", not false)


AS_PLAIN_PROGRAMS = _against_plain("our ratio of throughputs over theirs", 0.05)
ROWS = {
    "instances": Row(functools.partial(_instances_trial, "resnet18", ("model=resnet18",)), AS_PLAIN_PROGRAMS, 3, 1),
    "instances_stalling": Row(functools.partial(_instances_trial, "stalling", STALLING), AS_PLAIN_PROGRAMS, 3, 1),
    "ranks": Row(_ranks_trial, _against_plain("our step over torchrun's", 0.1), 3, 1),
    "lagging_rank": Row(_lagging_trial, _summarize_lagging, trials=6, short_trials=3),
    "identical_teams": Row(_identical_trial, _summarize_identical, trials=4, short_trials=2),
}
