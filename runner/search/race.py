"""The measuring behind `best`: candidates race in short sets, and the last few are confirmed on fresh ones."""

import dataclasses
from collections.abc import Callable, Sequence

from runner.analysis.allocation import HeatCost
from runner.analysis.summary import summarize
from runner.machine.monitor import Monitor
from runner.records.errors import CellError
from runner.records.results import Best, Cell, Group
from runner.records.samples import CellSamples, GroupSamples, StopReason
from runner.records.setup import Effort
from runner.scheduling.budget import SETS_OF_LONG_STEPS, Budget
from runner.scheduling.checker import Checker, with_check
from runner.scheduling.sets import Rounds, Samples, Sets, failed
from runner.scheduling.testbed import Testbed
from runner.search.standings import FINALISTS, Standings, awaits_evaluation, obstacle

FEWEST_SETS = 2  # in which an entrant can stay in
MOST_ROUNDS = 12


class Race:
    """The first cell that works is the baseline, and runs in every set."""

    def __init__(
        self,
        testbed: Testbed,
        monitor: Monitor,
        after_set: Callable[[], None] = lambda: None,
        say: Callable[[str], None] = lambda message: None,
        seed: int | None = None,
    ) -> None:
        self._monitor, self._after_set, self._say = monitor, after_set, say
        self.checker = Checker(testbed, is_alone=False, evaluates_all=False)
        self._sets = Sets(testbed, monitor, self.checker, seed)
        self._samples: Samples = {}
        self._cells: dict[str, Cell] = {}
        self._contenders: list[str] = []  # besides the baseline, the best first
        self._dropped: set[str] = set()  # and not recalled since
        self._first_shared_set = self.sets = 0  # all contenders have been in every set since
        self._is_confirmed = False
        self.stopped: StopReason = "interrupted"

    @property
    def cells(self) -> list[Cell]:
        """All that have run, with their results so far."""
        return list(self._cells.values())

    @property
    def contenders(self) -> list[Cell]:
        return [self._cells[id_] for id_ in self._contenders if self._cells[id_].ok]

    def enter(self, entrants: Sequence[Cell]) -> None:
        """Race them against the contenders, until few are left."""
        ids, first = {cell.id for cell in entrants}, self.sets
        self._measure(entrants, _short_set)
        self._contenders += [cell.id for cell in entrants]
        self._first_shared_set, self._is_confirmed = first, False
        while True:
            self._evaluate_the_leaders(1)
            self._drop_the_hopeless()
            self._after_set()
            is_settled = self.sets - first >= FEWEST_SETS and len(self._contenders) <= FINALISTS
            if is_settled or (not ids & set(self._contenders) and len(self._contenders) <= FINALISTS):
                return
            self._measure([], _short_set)

    def confirm(self, effort: Effort) -> None:
        """The sets that chose the finalists flatter them, so only those from here on count."""
        self._evaluate_the_leaders(FINALISTS + 1)
        self._contenders = [cell.id for cell in self.contenders if not obstacle(cell, is_final=False)][:FINALISTS]
        while finalists := self._field():
            in_the_running = [cell.id for cell in finalists if not obstacle(cell)]
            self._measure_afresh(effort)
            is_intact = all(self._cells[id_].ok and not obstacle(self._cells[id_]) for id_ in in_the_running)
            if is_intact or not (reserves := self._reserves()):
                return
            self._contenders = [cell.id for cell in self.contenders if not obstacle(cell)]
            self._dropped -= {cell.id for cell in reserves}
            self.enter(reserves)
            self._evaluate_the_leaders(FINALISTS + 1)

    def samples(self) -> GroupSamples:
        conditions, seconds = self._monitor.conditions(), self._sets.seconds
        return GroupSamples(self._samples, self.stopped, seconds, conditions, checking_s=self.checker.seconds)

    def best(self) -> Best:
        if not (field := self._field()):
            return Best(None)
        best = Standings(field, self._samples, self._first_shared_set).decide(field, self._is_confirmed)
        others = (cell for cell in self.cells if cell.ok and cell.id not in (best.cell, *best.tied))
        lost = {
            cell.id: obstacle(cell, is_evaluated=cell in field) or self._why_too_slow(cell, field) for cell in others
        }
        return dataclasses.replace(best, finalists=[c.id for c in field], lost=lost)

    def _field(self) -> list[Cell]:
        baseline = [cell for cell in self.cells if cell.ok][:1]
        return baseline + [cell for cell in self.contenders if cell not in baseline]

    def _measure(self, entrants: Sequence[Cell], rounds: Rounds) -> float:
        """Nothing changes until the set has ended, so that an interrupt costs only that."""
        samples = self._samples | {cell.id: CellSamples() for cell in entrants if cell.id not in self._samples}
        running = {cell.id: cell for cell in (*self._field(), *entrants)}
        samples, cost_s = self._sets.measure(list(running.values()), samples, self.sets, rounds, self._say)
        self._summarize(samples, list((self._cells | running).values()))
        self.sets += 1
        return cost_s

    def _summarize(self, samples: Samples, cells: list[Cell]) -> None:
        cells = summarize(Group(cells[0].group), cells, GroupSamples(samples, self.stopped, 0))[1]
        self._samples, self._cells = samples, {cell.id: cell for cell in cells}

    def _evaluate_the_leaders(self, count: int) -> None:
        """The metric takes long, so it runs only for the fastest, until so many may win. The baseline counts."""
        while field := self._field():
            able = [cell for cell in field if not obstacle(cell, is_final=False)]
            ranked = Standings(field, self._samples, self._first_shared_set).ranked(able)
            cell = next((cell for cell in ranked[:count] if cell is not field[0] and awaits_evaluation(cell)), None)
            if cell is None:
                return
            self._say(f"Evaluating {cell.name}.")
            samples = self._samples[cell.id]
            try:
                samples = with_check(samples, self.checker.evaluate(cell, cell.peak_device_memory_mb or 0))
            except CellError as error:
                samples = failed(samples, error)
            self._summarize(self._samples | {cell.id: samples}, self.cells)

    def _drop_the_hopeless(self) -> None:
        field, first = self._field(), self._first_shared_set
        kept = Standings(field, self._samples, first).survivors(field, self.sets - first) if field else []
        self._dropped |= {cell.id for cell in field[1:] if cell not in kept}
        self._contenders = [cell.id for cell in kept]

    def _measure_afresh(self, effort: Effort) -> None:
        first, budget = self.sets, Budget(effort, len(self._field()))

        def fresh(cells: list[Cell]) -> Samples:
            return {cell.id: dataclasses.replace(self._samples[cell.id], first_counted_set=first) for cell in cells}

        while not (stopped := budget.why_stop(fresh(self._field()))):
            budget.charge(self._measure([], budget.rounds))
            if budget.sets == min(SETS_OF_LONG_STEPS, effort.min_sets, effort.max_sets):
                self._summarize(self._samples | fresh(self._field()[1:]), self.cells)
                self._first_shared_set, self._is_confirmed = first, True
            self._after_set()
        self.stopped = stopped

    def _reserves(self) -> list[Cell]:
        """The best of those that a finalist put out, before it failed or broke a limit."""
        out = (self._cells[id_] for id_ in sorted(self._dropped))
        able = [cell for cell in out if cell.ok and not obstacle(cell, is_evaluated=False)]
        return sorted(able, key=lambda cell: -cell.merit(self._field()[0]))[:FINALISTS]

    def _why_too_slow(self, cell: Cell, field: list[Cell]) -> str:
        if cell in field:
            return "slower"
        return f"behind after {cell.replicates} set{'s' * (cell.replicates > 1)}"


def _short_set(cost: HeatCost) -> int:
    """Turns that take about as long as starting the replicates did."""
    return min(MOST_ROUNDS, round(cost.start_s / cost.round_s))
