"""How much of resnet18's step `layers=true` attributes, and what its hooks cost."""

import functools
import json
import subprocess
import sys
from collections.abc import Iterator
from statistics import median
from typing import Any

from benchmarks.rows import Figure, Row

PAIRS = 20


def measure() -> dict[str, float]:
    """Steps with and without hooks, in turns. Runs in a process of its own, since it imports torch."""
    import torch

    from runner.matrix import app
    from runner.worker.explain.layers import LayerTimer, time_layers
    from runner.worker.tasks.build import build_reference
    from runner.worker.timing.clock import Clock
    from runner.workloads.task.worker.steps import TaskSteps

    matrix = app.load_matrix(["model=resnet18", "task=train"])
    assert matrix
    setup = matrix.drafts[0].setup
    task, clock = build_reference(setup, torch.device("cpu")), Clock()
    steps = TaskSteps(task)
    unattributed = time_layers(steps, clock).unattributed

    def timed(step: Any) -> int:
        task.restore()
        start = clock.read()
        step()
        return clock.read() - start

    ratios = []
    for _ in range(PAIRS):
        with LayerTimer(steps, clock).hooked() as timer:
            hooked = timed(functools.partial(steps.take, timer))
        ratios.append(hooked / timed(task.next_step()[1]))
    return {"attributed": 1 - unattributed["backward"], "added": median(ratios) - 1}


def _trial(_: int) -> list[dict[str, Any]]:
    return [json.loads(subprocess.run([sys.executable, "-m", __name__], capture_output=True, check=True).stdout)]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    attributed, added = (median(one[name] for one in found) for name in ("attributed", "added"))
    yield Figure("of backward attributed", f"{attributed:.1%}", "at least 90%", attributed >= 0.9)
    yield Figure("added by the hooks", f"{added:+.1%}", "at most 10%", added <= 0.1)


ROWS = {"layers": Row(_trial, _summarize, trials=3, short_trials=1)}

if __name__ == "__main__":
    print(json.dumps(measure()))
