"""Step times and speedups from replicates. The process is the unit: each set gives one number."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, median

from runner.analysis.intervals import CONFIDENCE, Interval, mean_interval
from runner.records.samples import CellSamples, Replicate

Rounds = Callable[[Replicate], list[float]]  # one time for each round
FEWEST_PAIRED_SETS = 3
SHORTEST_MS = 1e-6


@dataclass(frozen=True)
class LogRatio:
    interval: Interval
    took_turns: bool


def steps(replicate: Replicate) -> list[float]:
    return [median(turn) for turn in replicate.turns_ms]


def phase(name: str, synchronized: bool = True) -> Rounds:
    return lambda one: [phases[name] for phases in (one.phases_ms if synchronized else one.unsynchronized_ms)]


def log_time(cell: CellSamples, rounds: Rounds = steps) -> Interval:
    sets = _by_set(cell)
    values = [fmean(_log(median(rounds(replicate))) for replicate in replicates) for replicates in sets.values()]
    return mean_interval(values, [replicates[0].template for replicates in sets.values()])


def log_speedup(
    cell: CellSamples,
    baseline: CellSamples,
    group: list[CellSamples],
    rounds: Rounds = steps,
    confidence: float = CONFIDENCE,
) -> LogRatio:
    ours, theirs = _by_set(cell), _by_set(baseline)
    shared = [number for number in ours if number in theirs]
    paired = {n: ratio for n in shared if (ratio := _in_turns(ours[n], theirs[n], group, rounds)) is not None}
    took_turns = len(paired) >= min(FEWEST_PAIRED_SETS, len(shared))
    ratios = (
        paired if took_turns else {n: _log(median(rounds(theirs[n][0])) / median(rounds(ours[n][0]))) for n in shared}
    )
    return LogRatio(mean_interval(list(ratios.values()), [ours[n][0].template for n in ratios], confidence), took_turns)


def is_precise(cells: list[CellSamples], margin: float) -> bool:
    """Whether every speedup over the first cell, or a lone cell's step time, is known to half the margin."""
    baseline, *others = cells
    intervals = [log_speedup(cell, baseline, cells).interval for cell in others] or [log_time(baseline)]
    return all(interval.half_width <= math.log1p(margin / 2) for interval in intervals)


def _in_turns(ours: list[Replicate], theirs: list[Replicate], group: list[CellSamples], rounds: Rounds) -> float | None:
    """One set's log speedup, from a heat that both were in, or else by way of a cell that was in a heat with each."""
    if (direct := _paired(ours, theirs, rounds)) is not None:
        return direct
    for third in group:
        first, second = _paired(ours, third.replicates, rounds), _paired(third.replicates, theirs, rounds)
        if first is not None and second is not None:
            return first + second
    return None


def _paired(ours: list[Replicate], theirs: list[Replicate], rounds: Rounds) -> float | None:
    for one in ours:
        for other in theirs:
            if one.heat == other.heat and (own := rounds(one)) and (others := rounds(other)):
                return median(_log(b) - _log(a) for a, b in zip(own, others, strict=True))
    return None


def _by_set(cell: CellSamples) -> dict[int, list[Replicate]]:
    sets = defaultdict(list)
    for replicate in cell.replicates:
        sets[replicate.set].append(replicate)
    return sets


def _log(value: float) -> float:
    return math.log(max(value, SHORTEST_MS))
