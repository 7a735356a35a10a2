"""What does a sweep cost beyond a local one, once its environment is built? The host is an sshd on this machine."""

import collections
import importlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.costs import FIRST_SWEEP, RUNNER, seconds
from benchmarks.rows import Figure, Row

SAME_EFFORT = "measure.min_sets=6", "measure.max_sets=6", "measure.overtime=false"
WHERE = {"local": (), "another torch": ("torch=2.11.0",), "a host": ("host=box",)}
MOST_ADDED_S = 10


def _trial(number: int) -> list[dict[str, Any]]:
    sshd = importlib.import_module("tests.support.sshd")  # by name, since tests carry no types
    with (
        tempfile.TemporaryDirectory() as project,
        tempfile.TemporaryDirectory() as ours,
        sshd.running(Path(ours, "sshd"), hidden=project) as server,
    ):
        sweep = "env", f"PATH={server.env['PATH']}", f"XDG_CACHE_HOME={ours}", *RUNNER, *FIRST_SWEEP, *SAME_EFFORT
        for more in list(WHERE.values())[1:]:
            seconds((*sweep, *more, "measure.templates=1"), project)  # this builds the environment
        order = collections.deque(WHERE)
        order.rotate(number)
        return [{key: seconds((*sweep, *WHERE[key]), project) for key in order}]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    yield Figure("the local sweep", f"{median(one['local'] for one in found):.1f} s")
    for key in list(WHERE)[1:]:
        added = [one[key] - one["local"] for one in found]
        measured = f"{median(added):+.1f} s, from {min(added):+.1f} to {max(added):+.1f}"
        yield Figure(f"added by {key}", measured, f"{MOST_ADDED_S} s", median(added) <= MOST_ADDED_S)


ROWS = {"second_sweep": Row(_trial, _summarize, 3, 1)}
