"""Finding steps that are slow at regular call numbers, such as a flush. The machine's own delays are irregular."""

import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runner.records.samples import JIT_CALLS, ReplicateSamples

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

SLOW_FACTORS = (1.25, 2, 5, 20)  # times a usual step; noise can hide a pattern at the lower factors
GAPS_TRIED = 3
REGULARITY = 0.75  # the share of a place's steps that must be slow
CHANCE = 1e-4
SMALLEST_COST = 0.01


@dataclass(frozen=True)
class Pattern:
    period: int  # in calls
    factors: dict[int, float]  # for each slow place in the period: how many usual steps it takes

    @property
    def mean_factor(self) -> float:
        return 1 + sum(factor - 1 for factor in self.factors.values()) / self.period


def find_pattern(replicates: list[ReplicateSamples]) -> Pattern | None:
    """Find the costliest periodic pattern of slow steps, if there is one.

    Every replicate starts from call 0, so a counter puts its slow steps at the same places in all replicates.
    """
    numbered = [_steady_calls(replicate) for replicate in replicates]
    calls = np.concatenate([own for own, _ in numbered])
    times = np.concatenate([own / np.partition(own, len(own) // 4)[len(own) // 4] for _, own in numbered])
    best: Pattern | None = None
    for factor in SLOW_FACTORS:
        slow = times > factor
        steps = np.diff(calls[slow], prepend=calls.max())
        # A replicate may have only one slow step, so the distance from call 0 to its first counts as a gap too.
        gaps = Counter(gap for gap in np.where(steps > 0, steps, calls[slow] + 1).tolist() if gap > 1)
        for period in sorted(gap for gap, count in gaps.most_common(GAPS_TRIED) if count > 1):
            if not (places := _slow_places(calls % period, slow, period)):
                continue
            found = _pattern(calls, times, period, places)
            if found.mean_factor - 1 > max(SMALLEST_COST, 1.1 * (best.mean_factor - 1) if best else 0):
                best = found
    return best


def amortized(replicate: ReplicateSamples, pattern: Pattern | None) -> list[list[float]]:
    """Return the replicate's turns with the slow steps' extra time spread evenly, so each step stands for the mean."""
    turns = replicate.turns_ms
    if not pattern:
        return turns
    own = _pattern(*_steady_calls(replicate), pattern.period, list(pattern.factors))
    factors = pattern.factors | own.factors  # prefer this replicate's, so that their variance counts
    by_place = np.ones(pattern.period)
    by_place[list(factors)] = list(factors.values())
    ends = len(replicate.calls_ms) + np.cumsum([len(turn) + bool(replicate.lead_ins_ms) for turn in turns])
    places = (np.arange(end - len(turn), end) % pattern.period for turn, end in zip(turns, ends, strict=True))
    return [(turn / by_place[own] * by_place.mean()).tolist() for turn, own in zip(turns, places, strict=True)]


def _steady_calls(replicate: ReplicateSamples) -> tuple[Integers, Floats]:
    """The numbers and times of all calm calls after the first few, lead-ins included, since any can be the slow one."""
    lead_ins = [[time] for time in replicate.lead_ins_ms] or [[]] * len(replicate.turns_ms)
    turns = (part for pair in zip(lead_ins, replicate.turns_ms, strict=True) for part in pair)
    times = np.maximum(np.fromiter(itertools.chain(replicate.calls_ms, *turns), float), 1e-6)
    first = min(len(replicate.calls_ms), max(JIT_CALLS, replicate.settled_at or 0))
    if replicate.ran.in_blocks:  # a block already holds its share of the warm-up's pattern
        first = len(replicate.calls_ms)
    rounds = np.repeat(
        np.arange(len(lead_ins)), [len(a) + len(b) for a, b in zip(lead_ins, replicate.turns_ms, strict=True)]
    )
    in_calm = len(replicate.calls_ms) + np.flatnonzero(~np.isin(rounds, replicate.disturbed))
    calls = np.concatenate([np.arange(first, len(replicate.calls_ms)), in_calm])
    return calls, times[calls]


def _slow_places(places: Integers, slow: NDArray[np.bool_], period: int) -> list[int]:
    from scipy.special import bdtrc

    seen, slow_seen = (np.bincount(chosen, minlength=period) for chosen in (places, places[slow]))
    regular = np.flatnonzero((slow_seen >= REGULARITY * seen) & (seen > 0))
    by_chance = bdtrc(slow_seen[regular] - 1, seen[regular], slow.mean()) * period
    return regular[by_chance < CHANCE].tolist()


def _pattern(calls: Integers, times: Floats, period: int, places: list[int]) -> Pattern:
    usual = times[~np.isin(calls % period, places)]
    steps = {place: times[calls % period == place] for place in places if len(usual)}
    factors = {place: float(np.median(own) / np.median(usual)) for place, own in steps.items() if len(own)}
    return Pattern(period, factors)
