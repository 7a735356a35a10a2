"""Measuring one group: set after set of fresh replicates, until the answer is precise or the time is spent."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Sequence

from runner.machine.monitor import Monitor
from runner.processes.connection import PausedError
from runner.records import shell
from runner.records.errors import UserError
from runner.records.machine import Conditions
from runner.records.results import PlannedCell
from runner.records.samples import CellSamples, GroupSamples, StopReason
from runner.scheduling.budget import Budget
from runner.scheduling.checker import Checker
from runner.scheduling.heat import Heat
from runner.scheduling.starter import Starter
from runner.scheduling.testbed import Testbed

MAX_HEAT_SIZE = 16  # in a longer round, the machine drifts between a cell's turn and its baseline's
MAX_PAUSES = 5  # in one set

Samples = dict[str, CellSamples]


class CrowdedError(Exception):
    """A cell failed beside others and works alone, so its set must be measured again in smaller heats."""


class Scheduler:
    def __init__(
        self, cells: Sequence[PlannedCell], testbed: Testbed, monitor: Monitor, seed: int | None = None
    ) -> None:
        """The first of `cells` that works is the baseline."""
        self._cells, self._testbed, self._monitor = cells, testbed, monitor
        self._effort, self._shuffler = cells[0].setup.measure, random.Random(seed)
        self._samples: Samples = {cell.id: CellSamples() for cell in cells}
        self._checker, self._budget = Checker(testbed, cells), Budget(self._effort, len(cells))
        self._starter = Starter(testbed)
        self._seconds = 0.0
        self._earlier_conditions: list[Conditions] = []
        self._capacity = MAX_HEAT_SIZE
        self._fits_one_heat = False
        self._heat_numbers = itertools.count()

    def add_to(self, earlier: GroupSamples) -> "Scheduler":
        """Continue from earlier samples of these cells. Their sets count against the budget."""
        self._samples, self._seconds = dict(earlier.cells), earlier.seconds
        replicates = [one for cell in earlier.cells.values() for one in cell.replicates]
        self._heat_numbers = itertools.count(max((one.heat + 1 for one in replicates), default=0))
        self._checker.seconds, self._earlier_conditions = earlier.checking_s or 0, [earlier.conditions]
        self._budget.continue_from(earlier)
        return self

    def run(
        self,
        on_progress: Callable[[int, float], None] = lambda sets, share: None,
        say: Callable[[str], None] = lambda message: None,
        keep: Callable[[GroupSamples, int], None] = lambda samples, set_number: None,
    ) -> GroupSamples:
        """`keep` gets the samples so far after each set."""
        budget, pauses = self._budget, 0
        while not (
            stopped := budget.why_stop({cell.id: self._samples[cell.id] for cell in self._working(self._samples)})
        ):
            on_progress(budget.sets, budget.share_done())
            started_s = self._testbed.now_s()
            try:
                self._samples, cost_s = self._measure_set(budget.sets)
            except CrowdedError:
                continue
            except PausedError:
                if (pauses := pauses + 1) == MAX_PAUSES:
                    raise UserError(
                        f"This machine paused {pauses} times during one set, as when it swaps. Finished sets "
                        f"are kept. When it is less busy:\n  {shell.command('resume', 'latest')}"
                    ) from None
                say(f"The machine paused during set {budget.sets + 1}, so that set is measured again.")
            else:
                budget.charge(cost_s)
                self._seconds, pauses = self._seconds + self._testbed.now_s() - started_s, 0
                keep(self._so_far("interrupted"), budget.sets - 1)
        return self._so_far(stopped)

    def _so_far(self, stopped: StopReason) -> GroupSamples:
        conditions = max([self._monitor.conditions(), *self._earlier_conditions], key=lambda one: one.other_cores or 0)
        costs = {"checking_s": self._checker.seconds, "charged_s": self._budget.spent_s}
        return GroupSamples(self._samples, stopped, self._seconds, conditions, {}, **costs)

    def _working(self, samples: Samples) -> list[PlannedCell]:
        return [cell for cell in self._cells if samples[cell.id].status == "ok"]

    def _measure_set(self, number: int) -> tuple[Samples, float]:
        """Add one replicate of every cell, in as few heats as fit. Also returns its seconds, less one-off costs."""
        samples, waiting = dict(self._samples), self._working(self._samples)
        if self._fits_one_heat:
            self._shuffler.shuffle(waiting)  # so that no cell is always built first
        if not number:
            self._checker.baseline = None  # it may be from a set that was given up
        heats, cost_s = 0, 0.0
        while waiting:
            self._monitor.before_heat()
            with self._new_heat(number) as heat:
                baseline = self._working(samples)[0]
                if heats and self._capacity > 1 and baseline not in waiting:
                    waiting.insert(0, baseline)
                while waiting and self._has_room(heat):
                    cell = waiting.pop(0)
                    heat.admit(cell, next(iter(samples[cell.id].replicates), None))
                heat.take_turns(self._monitor, self._budget.rounds)
                timed = heat.collect(number, next(self._heat_numbers))
                for cell_id, found in heat.check(timed, self._checker).items():
                    samples[cell_id] = _merged(samples[cell_id], found)
            self._try_failures_alone(heat)
            samples |= _failures(heat, samples)
            heats, cost_s = heats + 1, cost_s + heat.start_s + heat.turns_s
        self._fits_one_heat = heats == 1
        return samples, cost_s

    def _has_room(self, heat: Heat) -> bool:
        if not heat.has_room_on_device():
            self._capacity = len(heat.alive)
        return len(heat.alive) < self._capacity and heat.has_room_on_host()

    def _try_failures_alone(self, crowded: Heat) -> None:
        """A failure counts only if it happens again without the others."""
        for cell in (cell for cell in self._cells if cell.id in crowded.company):
            with self._new_heat(0) as heat:
                heat.admit(cell, next(iter(self._samples[cell.id].replicates), None))
                heat.take_turns(Monitor(), lambda cost: 0)
                heat.collect(0, 0)
            if not heat.failures:
                self._capacity, self._fits_one_heat = crowded.company[cell.id], False
                raise CrowdedError
            crowded.failures |= heat.failures

    def _new_heat(self, set_number: int) -> Heat:
        return Heat(self._testbed, self._starter, set_number % self._effort.templates, self._shuffler)


def _merged(earlier: CellSamples, found: CellSamples) -> CellSamples:
    replicates = earlier.replicates + found.replicates
    return dataclasses.replace(earlier, replicates=replicates) if earlier.replicates else found


def _failures(heat: Heat, samples: Samples) -> Samples:
    failed = {}
    for cell_id, error in heat.failures.items():
        status = "failed" if error.status in ("busy", "disk_full") else error.status
        failed[cell_id] = dataclasses.replace(samples[cell_id], status=status, reason=error.reason)
    return failed
