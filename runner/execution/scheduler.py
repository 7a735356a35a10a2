"""Measuring one group: set after set of fresh replicates, until the answer is precise or the time is spent."""

import contextlib
import dataclasses
import itertools
import random
from collections.abc import Callable
from statistics import median

from runner.execution.checker import Checker
from runner.execution.heat import CrowdedError, Heat
from runner.execution.monitor import Monitor
from runner.execution.seams import Judge, Site
from runner.execution.warmup import LONG_STEP_MS
from runner.execution.worker import PausedError
from runner.records.results import Cell
from runner.records.samples import CellSamples, GroupSamples

MOST_ALIVE = 16  # in a longer round, the machine drifts between a cell's turn and its baseline's
SETS_OF_LONG_STEPS = 3

Samples = dict[str, CellSamples]


class Scheduler:
    def __init__(self, cells: list[Cell], site: Site, judge: Judge, monitor: Monitor, seed: int | None = None) -> None:
        """The first of `cells` that works is the baseline."""
        self._cells, self._site, self._judge, self._monitor = cells, site, judge, monitor
        self._effort = cells[0].setup.measure
        self._shuffler = random.Random(seed)
        self._samples: Samples = {cell.id: CellSamples() for cell in cells}
        self._checker = Checker(site, cells)
        self._capacity = MOST_ALIVE
        self._fits_one_heat = False
        self._heat_numbers = itertools.count()

    def run(self, on_progress: Callable[[int, float], None] = lambda sets, share: None) -> GroupSamples:
        sets, spent_s = 0, 0.0
        while not (stopped := self._why_stop(sets, spent_s)):
            on_progress(sets, self._share_done(sets, spent_s))
            started_s = self._site.now_s()
            try:
                self._samples = self._measure_set(sets)
            except CrowdedError as error:
                self._make_room(error.cell, error.alive)
            except PausedError:
                pass  # the set is measured again
            else:
                sets, spent_s = sets + 1, spent_s + self._site.now_s() - started_s
        return GroupSamples(
            self._samples, stopped, spent_s, self._monitor.conditions(), checking_s=self._checker.seconds
        )

    def _working(self, samples: Samples) -> list[Cell]:
        return [cell for cell in self._cells if samples[cell.id].status == "ok"]

    def _why_stop(self, sets: int, spent_s: float) -> str | None:
        """Precision and time decide, never the verdict: stopping when a difference shows would invent some."""
        effort, working = self._effort, [self._samples[cell.id] for cell in self._working(self._samples)]
        if not working:
            return "no_cells"
        step_ms = max(map(_step_ms, working)) if sets else 0
        # Steps longer than a turn give fewer pairs in the same time, so they get up to twice as much.
        budget_s = effort.budget_s * min(2, max(1, step_ms / effort.turn_ms))
        out_of_time = spent_s >= budget_s * len(working)
        if sets < effort.min_sets:
            if sets >= SETS_OF_LONG_STEPS and out_of_time and step_ms > LONG_STEP_MS:
                return "long_steps"
            return None
        if self._judge.is_precise(working, effort.margin):
            return "precise"
        return "time" if out_of_time else "max_sets" if sets >= effort.max_sets else None

    def _share_done(self, sets: int, spent_s: float) -> float:
        """If every set that the budget allows is needed."""
        if not spent_s:
            return 0.0
        affordable = self._effort.budget_s * len(self._cells) * sets / spent_s
        return sets / max(self._effort.min_sets, min(self._effort.max_sets, affordable), sets + 1)

    def _measure_set(self, number: int) -> Samples:
        """One more replicate of every cell, in as few heats as fit. Each heat has the baseline, if two fit."""
        samples, waiting = dict(self._samples), self._working(self._samples)
        if self._fits_one_heat:
            self._shuffler.shuffle(waiting)  # so that no cell is always built first
        heats = 0
        while waiting:
            with contextlib.closing(self._new_heat(number)) as heat:
                baseline = self._working(samples)[0]
                if heats and self._capacity > 1 and baseline not in waiting:
                    waiting.insert(0, baseline)
                while waiting and len(heat.members) < self._capacity and heat.has_room():
                    cell = waiting.pop(0)
                    heat.admit(cell, next(iter(samples[cell.id].replicates), None))
                heat.take_turns(self._monitor, self._set_ms(number))
                for cell_id, found in heat.finish(number, next(self._heat_numbers), self._checker).items():
                    samples[cell_id] = _merged(samples[cell_id], found)
                samples |= _failures(heat, samples)
            heats += 1
        self._fits_one_heat = heats == 1
        return samples

    def _make_room(self, cell: Cell, alive: int) -> None:
        """A cell is `oom` only if it fails alone. If it does not, fewer must be alive at a time."""
        with contextlib.closing(self._new_heat(0)) as heat, contextlib.suppress(PausedError):
            heat.admit(cell, None)
            heat.take_turns(Monitor(), self._effort.set_ms)
            heat.finish(0, 0, Checker(self._site, self._cells))
            self._samples |= _failures(heat, self._samples)
            if not heat.failures:
                self._capacity, self._fits_one_heat = alive - 1, False

    def _set_ms(self, number: int) -> float:
        """If the first sets were not enough, the machine is noisy, and time is better spent in turns than in forks."""
        return self._effort.set_ms * (1 if number < self._effort.min_sets else 2)

    def _new_heat(self, set_number: int) -> Heat:
        return Heat(self._site, self._judge, set_number % self._effort.templates, self._shuffler)


def _merged(earlier: CellSamples, found: CellSamples) -> CellSamples:
    return (
        dataclasses.replace(earlier, replicates=earlier.replicates + found.replicates) if earlier.replicates else found
    )


def _failures(heat: Heat, samples: Samples) -> Samples:
    return {
        cell_id: dataclasses.replace(samples[cell_id], status=error.status, reason=error.reason)
        for cell_id, error in heat.failures.items()
    }


def _step_ms(samples: CellSamples) -> float:
    return median(samples.replicates[0].turns_ms[0])
