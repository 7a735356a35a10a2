"""Measuring one group: set after set of fresh replicates, until the answer is precise or the time is spent."""

from collections.abc import Callable, Sequence

from runner.machine.monitor import Monitor
from runner.records.machine import Conditions
from runner.records.results import PlannedCell
from runner.records.samples import CellSamples, GroupSamples, StopReason
from runner.scheduling.budget import Budget
from runner.scheduling.checker import Checker
from runner.scheduling.sets import Samples, Sets
from runner.scheduling.testbed import Testbed


class Scheduler:
    def __init__(
        self, cells: Sequence[PlannedCell], testbed: Testbed, monitor: Monitor, seed: int | None = None
    ) -> None:
        """The first of `cells` that works is the baseline."""
        self._cells, self._monitor = cells, monitor
        self._samples: Samples = {cell.id: CellSamples() for cell in cells}
        self._checker, self._budget = Checker(testbed, len(cells) == 1), Budget(cells[0].setup.measure, len(cells))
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
        """`keep` gets the samples so far after each set."""
        budget = self._budget
        while not (stopped := budget.why_stop({id_: one for id_, one in self._samples.items() if one.status == "ok"})):
            on_progress(budget.sets, budget.share_done())
            self._samples, cost_s = self._sets.measure(self._cells, self._samples, budget.sets, budget.rounds, say)
            budget.charge(cost_s)
            keep(self._so_far("interrupted"), budget.sets - 1)
        return self._so_far(stopped)

    def _so_far(self, stopped: StopReason) -> GroupSamples:
        conditions = max([self._monitor.conditions(), *self._earlier_conditions], key=lambda one: one.other_cores or 0)
        costs = {"checking_s": self._checker.seconds, "charged_s": self._budget.spent_s}
        return GroupSamples(self._samples, stopped, self._sets.seconds, conditions, {}, **costs)
