"""Step times and speedups from replicates. The process is the unit: each set gives one number."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import TypeVar

from runner.analysis.statistics.intervals import Estimate, estimate, moderated, trimmed_mean
from runner.analysis.timing import periodic
from runner.analysis.timing.epochs import Epochs
from runner.records.grouping import grouped
from runner.records.samples import CellSamples, Facts, ReplicateSamples

T = TypeVar("T")

FEWEST_PAIRED_SETS = 3
SHORTEST_MS = 1e-6
COLD_FACTOR = 1.03  # a first round or a lead-in that is this much slower than what follows is still warming up
MOST_WAKING_SHARE = 1 / 3
TAIL_CONFIDENCE = 0.98
LARGE_TAIL = 0.2
MOST_NEIGHBOURS = 8


@dataclass(frozen=True)
class Series:
    """One replicate's times, as a logarithm for each round that counts."""

    set: int
    heat: int
    template: int
    rounds: list[float]
    crowded: bool = False


Timed = TypeVar("Timed", Series, ReplicateSamples)
Measure = dict[str, list[Series]]  # by cell id
Centre = Callable[[Sequence[float]], float]


@dataclass(frozen=True)
class LogRatio:
    by_set: dict[int, float]
    templates: dict[int, int]
    took_turns: bool
    trims: bool = True
    is_crowded: bool = False

    @functools.cached_property
    def estimate(self) -> Estimate:
        found = estimate(list(self.by_set.values()), [self.templates[number] for number in self.by_set], self.trims)
        return dataclasses.replace(found, is_crowded=self.is_crowded)


class Timings:
    """The times of a group's working cells, summarized in each of the ways that comparisons use."""

    def __init__(self, cells: dict[str, CellSamples]) -> None:
        self._cells = {
            id_: [one for one in cell.replicates if one.set >= cell.first_counted_set]
            for id_, cell in cells.items()
            if cell.status == "ok" and cell.replicates
        }
        self._in_overtime = {id_ for id_, cell in cells.items() if cell.overtime_from}
        self._facts = {id_: cell.facts or Facts(None) for id_, cell in cells.items()}
        self._typical_ratio = functools.cache(lambda cell, baseline: log_ratio(self.typical, cell, baseline))
        self.patterns = {
            id_: None if cells[id_].batches_differ else periodic.find_pattern(own) for id_, own in self._cells.items()
        }
        self._turns = {
            id(one): periodic.amortized(one, self.patterns[id_]) for id_, own in self._cells.items() for one in own
        }
        self._medians = {key: [median(turn) for turn in turns] for key, turns in self._turns.items()}
        self.epochs = Epochs({id_: cells[id_].replicates for id_ in self._cells})
        self.waking_rounds = self._count_waking_rounds()
        # A turn's median leaves out the machine's delays. Periodic costs are in it, since they were amortized.
        self.typical = self._measure(lambda one: self.counted(one, self._medians[id(one)]))
        self.total = self._measure(
            lambda one: [_mean_step(self.counted(one, one.ran.at_once_ms or self._turns[id(one)]))]
        )

    @functools.cached_property
    def usual(self) -> Measure:
        """The median step, without any periodic cost."""
        return self._measure(lambda one: [median(turn) for turn in self.counted(one, one.turns_ms)])

    def phase(self, name: str, synchronized: bool = True) -> Measure:
        def times(one: ReplicateSamples) -> list[float]:
            return [each[name] for each in (one.phases_ms if synchronized else one.unsynchronized_ms) if name in each]

        return self._measure(times)

    def is_rare(self, phase: str) -> bool:
        """Whether some cell has the phase in only some of its rounds."""
        cells = ([phase in each for one in own for each in one.phases_ms] for own in self._cells.values())
        return any(any(rounds) and not all(rounds) for rounds in cells)

    def counted(self, replicate: ReplicateSamples, by_round: list[T]) -> list[T]:
        calm = replicate.in_calm(by_round)
        return calm[min(self.waking_rounds, int(MOST_WAKING_SHARE * len(calm))) :]

    def speedup(self, cell: str, baseline: str, margin: float) -> Estimate:
        """Estimate the log ratio of steps per second in all processes. The group's other cells moderate its error."""
        ratio = self.ratio(cell, baseline, margin)
        centre = ratio.estimate.centre + self.beyond_steps(cell, baseline)
        found = dataclasses.replace(ratio.estimate, centre=centre, is_extra_look={cell, baseline} <= self._in_overtime)
        # A ratio by total time is not moderated: a cell's own slow steps are unlike the others' noise.
        if ratio is self._typical_ratio(cell, baseline) and ratio.took_turns:
            found = moderated(found, list(self._noise_beside(ratio, cell, baseline)))
        if cell == baseline:
            return found
        return found.widened_by(self.between_epochs(cell, baseline))

    def beyond_steps(self, cell: str, baseline: str) -> float:
        """Return the term to add to a log ratio of usual steps to get a log ratio of work over time."""
        ours, theirs = self._facts[cell], self._facts[baseline]
        may_split = ours.chooses_its_batch and ours.processes != theirs.processes
        rows = ours.rows / theirs.rows if may_split and ours.rows and theirs.rows else 1
        batches = ours.distinct_batches / theirs.distinct_batches
        return math.log(rows * batches) + self.between_epochs(cell, baseline).centre

    def between_epochs(self, cell: str, baseline: str) -> Estimate:
        return self.epochs.gain(cell, baseline, is_over_turns=not self._by_whole_epochs(cell, baseline))

    def is_for_throughput(self, *cells: str) -> bool:
        return any(self._facts[cell].is_for_throughput for cell in cells)

    def ratio(self, cell: str, baseline: str, margin: float) -> LogRatio:
        """The speedup by total time if one cell has irregular slow steps that the other lacks, else by typical time.

        The machine's delays hit both cells alike and only add noise to the totals, so totals are used only if needed.
        For throughput they always are: several processes and a single one do not stall alike. So they are for a script
        whose timed steps are unlike an epoch's.
        """
        typical, total = self._typical_ratio(cell, baseline), log_ratio(self.total, cell, baseline)
        if self.is_for_throughput(cell, baseline) or self.epochs.have_other_steps:
            by_set = self._by_whole_epochs(cell, baseline) or total.by_set
            return dataclasses.replace(total, by_set=by_set, trims=False)
        tails = [total.by_set[number] - value for number, value in typical.by_set.items()]
        found = estimate(tails)
        is_consistent = abs(found.centre) > max(math.log1p(margin), found.half_width(TAIL_CONFIDENCE))
        # A rare pause shows in some sets only, but always on the same side. Such sets must not be trimmed.
        few, many = sorted(sum(sign * tail > LARGE_TAIL for tail in tails) for sign in (1, -1))
        if many >= max(2, 5 * few) and abs(fmean(tails)) > LARGE_TAIL / 2:
            return dataclasses.replace(total, trims=False)
        return total if is_consistent else typical

    def _by_whole_epochs(self, cell: str, baseline: str) -> dict[int, float]:
        """Empty unless both went through whole epochs in enough of the sets that count."""
        ratios = self.epochs.ratios_by_set(cell, baseline)
        counted = self._typical_ratio(cell, baseline).by_set if ratios else {}
        shared = {number: ratios[number] for number in counted if number in ratios}
        return shared if len(shared) >= min(FEWEST_PAIRED_SETS, len(counted)) else {}

    def _noise_beside(self, pair: LogRatio, cell: str, baseline: str) -> Iterator[Estimate]:
        """Yield independent estimates of the pair's noise: each other cell against the pair's mean, scaled to match."""
        for other in [other for other in self.typical if other not in (cell, baseline)][:MOST_NEIGHBOURS]:
            third = self._typical_ratio(other, baseline)
            shared = [number for number in pair.by_set if number in third.by_set]
            if third.took_turns and len(shared) >= max(2, len(pair.by_set) / 2):
                scale = math.sqrt(4 / 3 * len(shared) / len(pair.by_set))
                contrast = {number: scale * (third.by_set[number] - pair.by_set[number] / 2) for number in shared}
                yield dataclasses.replace(pair, by_set=contrast).estimate

    def _measure(self, times: Callable[[ReplicateSamples], list[float]]) -> Measure:
        return {
            id_: [
                Series(one.set, one.heat, one.template, list(map(_log, times(one))), one.crowded) for one in replicates
            ]
            for id_, replicates in self._cells.items()
        }

    def _count_waking_rounds(self) -> int:
        """Count the first rounds to discard, in which most replicates of some cell are still slower than later."""

        def is_waking(replicates: list[ReplicateSamples], number: int) -> bool:
            rounds = (one.in_calm(self._medians[id(one)]) for one in replicates)
            long_enough = (own for own in rounds if number < int(MOST_WAKING_SHARE * len(own)))
            slowness = [own[number] / median(own[number + 1 :]) for own in long_enough]
            return len(slowness) > 1 and sum(ratio > COLD_FACTOR for ratio in slowness) > 2 / 3 * len(slowness)

        count = 0
        while any(is_waking(replicates, count) for replicates in self._cells.values()):
            count += 1
        return count


def in_calm_sets(replicates: list[Timed]) -> list[Timed]:
    """Leave out those that ran on a crowded machine, if enough others are left."""
    calm = [one for one in replicates if not one.crowded]
    return calm if len(calm) >= FEWEST_PAIRED_SETS else replicates


def log_time(measure: Measure, cell: str) -> Estimate:
    sets = _by_set(in_calm_sets(measure[cell]))
    values = [fmean(median(series.rounds) for series in own) for own in sets.values()]
    return estimate(values, [own[0].template for own in sets.values()])


def log_ratio(measure: Measure, cell: str, baseline: str, centre: Centre = trimmed_mean) -> LogRatio:
    """Return, for each set, the log of the baseline's time over the cell's. `centre` averages a set's rounds."""
    ours, theirs = _by_set(measure[cell]), _by_set(measure[baseline])
    shared = [number for number in ours if number in theirs]
    if not shared:  # in a search, whose first baseline has failed since
        usual = log_time(measure, baseline).centre
        by_set = {number: usual - median(own[0].rounds) for number, own in ours.items()}
        return LogRatio(by_set, {number: own[0].template for number, own in ours.items()}, took_turns=False)
    calm = [number for number in shared if not any(one.crowded for one in (*ours[number], *theirs[number]))]
    if len(calm) >= FEWEST_PAIRED_SETS:
        shared = calm
    paired = {n: ratio for n in shared if (ratio := _in_turns(ours[n], theirs[n], measure, centre)) is not None}
    took_turns = len(paired) >= min(FEWEST_PAIRED_SETS, len(shared))
    by_set = paired if took_turns else {n: median(theirs[n][0].rounds) - median(ours[n][0].rounds) for n in shared}
    templates = {number: ours[number][0].template for number in shared}
    return LogRatio(by_set, templates, took_turns, is_crowded=shared != calm)


def paired_rounds(ours: list[Series], theirs: list[Series]) -> list[list[float]]:
    """Return the log ratio in each round, for each heat that both cells were in."""
    pairs = ((x.rounds, y.rounds) for x in ours for y in theirs if x.heat == y.heat and x.rounds and y.rounds)
    return [[b - a for a, b in zip(*pair, strict=True)] for pair in pairs]


def _in_turns(ours: list[Series], theirs: list[Series], group: Measure, centre: Centre) -> float | None:
    """Return one set's log ratio, from a heat with both cells, or else via a cell that shared a heat with each."""
    if direct := paired_rounds(ours, theirs):
        return centre(direct[0])
    for third in group.values():
        if (first := paired_rounds(ours, third)) and (second := paired_rounds(third, theirs)):
            return centre(first[0]) + centre(second[0])
    return None


def _mean_step(turns: list[list[float]]) -> float:
    return sum(map(sum, turns)) / sum(map(len, turns))


def _by_set(replicates: list[Series]) -> dict[int, list[Series]]:
    return grouped((series.set, series) for series in replicates)


def _log(value: float) -> float:
    return math.log(max(value, SHORTEST_MS))
