"""Does the race behind `best` pick the right one of 20 candidates, and in less time? On the scripted machine."""

import importlib
import math
import random
from collections.abc import Callable, Iterator
from statistics import fmean, median
from typing import Any

from benchmarks.rows import Figure, Row

Found = list[dict[str, Any]]

SEARCHES = 200
NAMES = [f"c{number:02}" for number in range(20)]
MARGIN = 0.02
NOISE = {"jitter": 0.05, "by_process": 0.015}  # as real models have it
# The true speedup of each candidate but the baseline.
FIELDS: dict[str, Callable[[random.Random], float]] = {
    "spread from 0.5 to 2": lambda draw: 2 ** draw.uniform(-1, 1),
    "crowded from 1 to 1.2": lambda draw: draw.uniform(1, 1.2),
    "19 equal, at 1.3": lambda draw: 1.3,
}
IDENTICAL = [(4, 400, math.inf), (20, 200, math.inf), (20, 200, 30)]  # cells, searches and seconds


def _search(field: str, seed: int) -> dict[str, Any]:
    # By name, since tests carry no types.
    scripted, racing = (importlib.import_module(f"tests.support.{name}") for name in ("scripted", "racing"))
    draw = random.Random(f"{field} {seed}")
    truth = {name: FIELDS[field](draw) for name in NAMES} | {NAMES[0]: 1}
    racing_on, sweeping_on = (scripted.ScriptedTestbed(lambda n, _: 30 / truth[n], seed, **NOISE) for _ in range(2))
    best = racing.race(racing_on, racing.candidates(NAMES)).best()
    found = {
        "field": field,
        "is_right": truth[best.cell] * (1 + MARGIN) >= max(truth.values()),
        "holds": best.speedup.low <= truth[best.cell] <= best.speedup.high,
        "half_width": None if best.cell == NAMES[0] else math.sqrt(best.speedup.high / best.speedup.low) - 1,
    }
    if seed % 10:  # a full sweep is slow, and its time varies little
        return found
    swept = [cell.speedup for cell in scripted.measure(sweeping_on, NAMES).values() if cell.speedup]
    half_width = median(math.sqrt(one.high / one.low) - 1 for one in swept)
    return found | {"time": racing_on.clock_ms / sweeping_on.clock_ms, "sweep_half_width": half_width}


def _summarize(found: Found) -> Iterator[Figure]:
    for field in dict.fromkeys(one["field"] for one in found):
        own = [one for one in found if one["field"] == field]
        right, holds = (fmean(one[key] for one in own) for key in ("is_right", "holds"))
        time, sweep = (median(one[key] for one in own if key in one) for key in ("time", "sweep_half_width"))
        widths = [one["half_width"] for one in own if one["half_width"]]
        yield Figure(f"{field}: picks within the margin", f"{right:.1%}", "95%", right >= 0.95)
        yield Figure(f"{field}: intervals that hold the truth", f"{holds:.1%}", "93%", holds >= 0.93)
        yield Figure(f"{field}: time over a full sweep's", f"{time:.2f}", "at most 0.5", time <= 0.5)
        if widths:
            yield Figure(f"{field}: half-width; the full sweep's", f"{median(widths):.2%}; {sweep:.2%}")


def _trial(number: int) -> Found:
    return [_search(list(FIELDS)[number], seed) for seed in range(SEARCHES)]


def _false_winners(number: int) -> Found:
    scripted, racing = (importlib.import_module(f"tests.support.{name}") for name in ("scripted", "racing"))
    cells, searches, limit_s = IDENTICAL[number]
    winners = 0
    for seed in range(searches):
        testbed = scripted.ScriptedTestbed(lambda name, call: 30, seed, jitter=0.05, by_process=0.03)
        best = racing.race(testbed, racing.candidates(NAMES[:cells]), limit_s=limit_s).best()
        winners += best.cell not in (NAMES[0], None)
    return [
        {"cells": cells, "searches": searches, "limit_s": limit_s if limit_s < math.inf else None, "winners": winners}
    ]


def _summarize_false_winners(found: Found) -> Iterator[Figure]:
    for one in found:
        limit = f", with {one['limit_s']} s" if one["limit_s"] else ""
        what, count = f"{one['cells']} identical cells{limit}: another wins", f"{one['winners']} of {one['searches']}"
        yield Figure(what, count, "at most 1 in 100", one["winners"] <= one["searches"] / 100)


ROWS = {
    "search": Row(_trial, _summarize, trials=len(FIELDS), short_trials=1),
    "false_winners": Row(_false_winners, _summarize_false_winners, trials=len(IDENTICAL), short_trials=1),
}
