"""Measuring one group: set after set of fresh replicates, until the answer is precise or the time is spent."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from runner.analysis.effort import overtime
from runner.machine.monitor import Monitor
from runner.processes.connection import OutOfTimeError
from runner.records.machine import Conditions
from runner.records.results import PlannedCell
from runner.records.samples import CellSamples, GroupSamples, StopReason
from runner.scheduling.budget import Budget
from runner.scheduling.checker import Checker
from runner.scheduling.sets import Samples, Sets
from runner.scheduling.testbed import Testbed

SETS_FOR_AN_INTERVAL = 2
CHARGED_SHARE = 0.7  # of the time that a limit leaves; the rest is for checks and first warm-ups


class Scheduler:
    def __init__(
        self,
        cells: Sequence[PlannedCell],
        testbed: Testbed,
        monitor: Monitor,
        seed: int | None = None,
        end_s: float = math.inf,
    ) -> None:
        """The first of `cells` that works is the baseline. `end_s` is when the group's share of a time limit ends."""
        self._cells, self._monitor, self._effort = cells, monitor, cells[0].setup.measure
        self._left_s = lambda: end_s - testbed.now_s()
        self._samples: Samples = {cell.id: CellSamples() for cell in cells}
        self._checker = Checker(testbed, len(cells) == 1)
        self._budget = Budget(self._effort, len(cells), CHARGED_SHARE * max(0, self._left_s()))
        self._sets = Sets(testbed, monitor, self._checker, seed)
        self._earlier_conditions: list[Conditions] = []

    def add_to(self, earlier: GroupSamples) -> "Scheduler":
        """Continue from earlier samples of these cells. Their sets count against the budget."""
        self._samples = dict(earlier.cells)
        self._sets.continue_from(earlier.cells, earlier.seconds)
        self._checker.seconds, self._earlier_conditions = earlier.checking_s or 0, [earlier.conditions]
        self._budget.continue_from(earlier)
        return self

    def run(
        self,
        on_progress: Callable[[int, float], None] = lambda sets, share: None,
        say: Callable[[str], None] = lambda message: None,
        keep: Callable[[GroupSamples, int], None] = lambda samples, set_number: None,
    ) -> GroupSamples:
        """Measure sets until there is a reason to stop. After each set, `keep` is called with the samples so far."""
        budget = self._budget
        while isinstance(cells := self._next_set(), list):
            on_progress(budget.sets, budget.share_done())
            try:
                self._samples, cost_s = self._sets.measure(cells, self._samples, budget.sets, budget.rounds, say)
            except OutOfTimeError:
                if not budget.sets:
                    raise
                return self._so_far("limit")
            budget.charge(cost_s)
            keep(self._so_far("interrupted"), budget.sets - 1)
        return self._so_far(cells)

    def _next_set(self) -> list[PlannedCell] | StopReason:
        """Return the cells of the next set, or the reason to stop."""
        budget, working = self._budget, {id_: one for id_, one in self._samples.items() if one.status == "ok"}
        stopped = "time" if overtime.has_begun(working) else budget.why_stop(working)
        may_go_on = stopped in ("time", "long_steps") and not self._monitor.is_crowded()
        open_cells = overtime.going_on(working, budget.sets, self._effort) if may_go_on else []
        if stopped and not open_cells:
            return stopped
        if budget.sets >= SETS_FOR_AN_INTERVAL and budget.spent_s / budget.sets > self._left_s():
            return "limit"
        if not stopped:
            return list(self._cells)
        chosen, first = (next(iter(working)), *open_cells), working[open_cells[0]].overtime_from or budget.sets
        self._samples |= {id_: dataclasses.replace(working[id_], overtime_from=first) for id_ in chosen}
        return [cell for cell in self._cells if cell.id in chosen]

    def _so_far(self, stopped: StopReason) -> GroupSamples:
        conditions = Conditions.worst([self._monitor.conditions(), *self._earlier_conditions])
        return GroupSamples(
            self._samples,
            stopped,
            self._sets.seconds,
            conditions,
            checking_s=self._checker.seconds,
            charged_s=self._budget.spent_s,
        )
