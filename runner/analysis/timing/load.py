"""Does a speedup move with the machine's load? Neighbours on a host can slow one cell more than another."""

import math
from dataclasses import dataclass
from statistics import fmean, linear_regression

from runner.analysis.statistics.intervals import estimate, trimmed_mean, variance, winsorized
from runner.analysis.timing.ratios import Measure, Series
from runner.records.results import UnderLoad

CONFIDENCE = 0.99
FEWEST_SETS, FEWEST_ROUNDS = 4, 30
LEAST_SLOWDOWN = 1.1
CLIPPED_SHARE = 0.05  # at each end


@dataclass(frozen=True, order=True)
class Round:
    load: float  # the log step time in the neighbouring rounds; this round's own would share noise with `log_ratio`
    log_time: float  # of this round
    log_ratio: float
    set: int


def effect(measure: Measure, cell: str, baseline: str, margin: float) -> UnderLoad | None:
    """Return the speedups in the least and the most loaded third of the rounds, if they are shown to differ."""
    pairs = ((ours, theirs) for ours in measure[cell] for theirs in measure[baseline] if ours.heat == theirs.heat)
    rounds = sorted(one for pair in pairs for one in _rounds(*pair))
    sets = {one.set for one in rounds}
    if len(sets) < FEWEST_SETS or len(rounds) < FEWEST_ROUNDS:
        return None
    found = _compare_thirds(rounds)
    # Load slows both cells. A shift as large as the slowdown is one cell's own doing.
    if found.slowdown < LEAST_SLOWDOWN or not math.log1p(margin) < abs(_shift(found)) < math.log(found.slowdown):
        return None
    return found if _is_rising_or_falling(rounds, sets) else None


def _is_rising_or_falling(rounds: list[Round], sets: set[int]) -> bool:
    """Whether the ratio has a slope over the load. A jackknife over sets keeps one unlucky process from counting."""
    ratios = winsorized([one.log_ratio for one in rounds], int(CLIPPED_SHARE * len(rounds)))

    def slope(without: int | None) -> float:
        kept = [(one.load, ratio) for one, ratio in zip(rounds, ratios, strict=True) if one.set != without]
        loads = [load for load, _ in kept]
        return linear_regression(loads, [ratio for _, ratio in kept]).slope if variance(loads) else 0.0

    left_out = estimate([slope(number) for number in sets], trims=False)
    return abs(slope(None)) > (len(sets) - 1) * left_out.half_width(CONFIDENCE)


def _rounds(ours: Series, theirs: Series) -> list[Round]:
    times = list(zip(ours.rounds, theirs.rounds, strict=True))
    around = zip(times, times[1:], times[2:], strict=False)
    return [Round(fmean([*before, *after]), fmean(own), own[1] - own[0], ours.set) for before, own, after in around]


def _compare_thirds(ordered: list[Round]) -> UnderLoad:
    count = math.ceil(len(ordered) / 3)
    calm, loaded = ordered[:count], ordered[-count:]
    when_calm, when_loaded = (math.exp(trimmed_mean([one.log_ratio for one in third])) for third in (calm, loaded))
    slowdown = math.exp(fmean(one.log_time for one in loaded) - fmean(one.log_time for one in calm))
    return UnderLoad(when_calm, when_loaded, slowdown, count)


def _shift(found: UnderLoad) -> float:
    return math.log(found.loaded / found.calm)
