"""What taking turns adds to a step.

Separate invocations drift apart by more than the 3% in question. So the runner's own replicates are driven directly,
and one of them alternates between a turn among others and a long stretch alone.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from statistics import median
from typing import Any

from benchmarks.rows import Figure, Row
from benchmarks.trials import SIZES, Workload
from runner.matrix import app
from runner.processes.pool import Pool
from runner.scheduling.warmup import SHORT_STEP

PAIRS = 8
ALONE_MS = 200


def _trial(number: int) -> list[dict[str, Any]]:
    workload = Workload(SIZES[number % len(SIZES)], threads="1" if number % 2 else "auto")
    matrix = app.load_matrix(workload.overrides)
    assert matrix
    setup = matrix.drafts[0].setup
    with Pool([setup], print, templates=1) as pool, ExitStack() as alive:
        resolved = pool.machines()[setup.python].resolve(setup)
        replicates = [alive.enter_context(closing(pool.start(setup, 0, pool.scratch / "log", name))) for name in "abc"]
        for replicate in replicates:
            replicate.start(setup, resolved, "")
            step_ms = median(replicate.calls(3, 50))
        lead_in = step_ms < SHORT_STEP * setup.measure.turn_ms
        ratios = []
        for _ in range(PAIRS):
            for replicate in replicates:
                turn = replicate.turn(setup.measure.turn_ms * lead_in, 1 + lead_in, 1)
            alone = replicate.turn(ALONE_MS, 2, 1)
            ratios.append(median(turn[lead_in:]) / median(alone[len(alone) // 2 :]))
    return [{"size": workload.size, "added": median(ratios) - 1}]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    added = median(one["added"] for one in found)
    yield Figure("added to the step time", f"{added:+.1%}", "at most 3%", added <= 0.03)
    for size in dict.fromkeys(one["size"] for one in found):
        yield Figure(f"with steps of {size}", f"{median(one['added'] for one in found if one['size'] == size):+.1%}")


ROWS = {"turn_taking": Row(_trial, _summarize)}
