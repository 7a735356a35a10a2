"""Does the same command give the same answer, on real models?"""

import math
from collections.abc import Iterator
from statistics import geometric_mean, median
from typing import Any

from benchmarks import trials
from benchmarks.costs import FIRST_SWEEP, import_seconds
from benchmarks.rows import Figure, Row
from runner.records.grouping import grouped

Found = list[dict[str, Any]]
RESNET = ("model=resnet18", "mode=eager,trace,script,freeze,export", "memory_format=contiguous,channels_last")
SQUEEZENET = ("model=squeezenet1_0", "mode=eager,trace,freeze")
QUESTIONS = ("trace_training", "script_warmup")


def _speedups(done: trials.Sweep, **more: Any) -> Found:
    return [
        {"name": cell["name"], "overtime": cell["overtime_sets"], **cell["speedup"], **more}
        for cell in done.cells
        if cell["speedup"]
    ]


def _half_width(found: Found) -> float:
    return median(math.sqrt(one["high"] / one["low"]) - 1 for one in found)


def _first_sweep(_: int) -> Found:
    unit = import_seconds()
    done = trials.sweep(*FIRST_SWEEP, tracked=True)
    return _speedups(
        done,
        seconds=done.seconds,
        imports=done.seconds / unit,
        checking=done.checking_s,
        timed=done.timed_s * len(done.cells) / done.seconds,
    )


def _repeatability(found: Found) -> Iterator[Figure]:
    open_ = sum(one["verdict"] == "inconclusive" for one in found)
    yield Figure("inconclusive", f"{open_} of {len(found)}", "at most 1 of 20", open_ <= len(found) / 20)
    yield Figure("median half-width", f"{_half_width(found):.2%}", "2%", _half_width(found) <= 0.02)
    yield from _coverage(found)
    yield Figure("with overtime", f"{sum(one['overtime'] > 0 for one in found)} of {len(found)}")
    timed = median(one["timed"] for one in found)
    yield Figure("in timed steps", f"{timed:.0%}", "half", timed >= 0.5)
    imports, all_s = (median(one[key] for one in found) for key in ("imports", "seconds"))
    yield Figure("all included", f"{all_s:.0f} s, or {imports:.1f} imports", "at most 10", imports <= 10)
    added = median(one["checking"] / (one["seconds"] - one["checking"]) for one in found)
    yield Figure("added by checking", f"{added:.1%}", "at most 10%", added <= 0.1)


def _coverage(found: Found) -> Iterator[Figure]:
    held = 0
    for name, own in grouped((one["name"], one) for one in found).items():
        values = [one["value"] for one in own]
        held += sum(one["low"] <= geometric_mean(values) <= one["high"] for one in own)
        yield Figure(f"speedup of {name}", f"from {min(values):.3f} to {max(values):.3f}")
    yield Figure("intervals that hold the mean of all", f"{held} of {len(found)}", "90%", held >= 0.9 * len(found))


def _real_sweep(_: int) -> Found:
    return _speedups(trials.sweep(*SQUEEZENET))


def _repeatability_of_a_real_model(found: Found) -> Iterator[Figure]:
    yield Figure("inconclusive", f"{sum(one['verdict'] == 'inconclusive' for one in found)} of {len(found)}")
    yield Figure("median half-width", f"{_half_width(found):.2%}")
    yield from _coverage(found)


def _beside_bursts(_: int) -> Found:
    quiet = trials.sweep(*FIRST_SWEEP)
    with trials.bursts(busy_s=(1.5, 1.5), idle_s=(2.5, 2.5)):
        loaded = trials.sweep(*FIRST_SWEEP)
    pairs = zip(_speedups(loaded, longer=loaded.seconds / quiet.seconds), _speedups(quiet), strict=True)
    return [one | {"quiet": calm["value"]} for one, calm in pairs]


def _as_when_quiet(found: Found) -> Iterator[Figure]:
    widest, longer = max(_half_width([one]) for one in found), max(one["longer"] for one in found)
    by_name = grouped((one["name"], one["quiet"]) for one in found)
    held = sum(one["low"] <= geometric_mean(by_name[one["name"]]) <= one["high"] for one in found)
    yield Figure("widest half-width", f"{widest:.2%}", "3%", widest <= 0.03)
    yield Figure("intervals that hold the mean quiet result", f"{held} of {len(found)}", "all", held == len(found))
    yield Figure("time over the quiet sweep's, at worst", f"{longer:.2f}", "2", longer <= 2)


def _large_group(_: int) -> Found:
    done = trials.sweep(*RESNET)
    return _speedups(done, cell_s=done.seconds / len(done.cells))


def _precision(found: Found) -> Iterator[Figure]:
    cell_s = median(one["cell_s"] for one in found)
    yield Figure("median half-width", f"{_half_width(found):.2%}", "2%", _half_width(found) <= 0.02)
    yield Figure("time for each cell, all included", f"{cell_s:.1f} s", "12 s", cell_s <= 12)


def _questions(_: int) -> Found:
    return [one for name in QUESTIONS for one in _speedups(trials.sweep(f"sweep={name}"), sweep=name)]


def _decided(found: Found) -> Iterator[Figure]:
    for name in QUESTIONS:
        own = [one for one in found if one["sweep"] == name]
        decided = sum(one["verdict"] != "inconclusive" for one in own)
        answers = ", ".join(f"{one['value']:.3f} {one['verdict']}" for one in own)
        yield Figure(f"{name} decided", f"{decided} of {len(own)} ({answers})", "4 of 5", decided >= 0.8 * len(own))


ROWS = {
    "first_sweep": Row(_first_sweep, _repeatability, trials=10, short_trials=1),
    "real_sweep": Row(_real_sweep, _repeatability_of_a_real_model, trials=10, short_trials=2),
    "beside_bursts": Row(_beside_bursts, _as_when_quiet, trials=3, short_trials=1),
    "large_group": Row(_large_group, _precision, trials=3, short_trials=1),
    "questions": Row(_questions, _decided, trials=5, short_trials=1),
}
