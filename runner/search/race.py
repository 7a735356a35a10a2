"""The measuring behind `best`: candidates race in short sets, and the last few are confirmed on fresh ones."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping

from runner.analysis import overtime
from runner.analysis.allocation import HeatCost
from runner.analysis.summary import summarize
from runner.processes.connection import OutOfTimeError
from runner.records.results import Best, Cell, Group
from runner.records.samples import CellSamples, GroupSamples, StopReason
from runner.records.setup import Effort
from runner.render.numbers import counted
from runner.scheduling.budget import SETS_OF_LONG_STEPS, Budget
from runner.scheduling.sets import Rounds, Samples
from runner.search.journal import Journal
from runner.search.standings import FINALISTS, Standings, awaits_evaluation, obstacle
from runner.search.timetable import Timetable

FEWEST_SETS = 2  # that an entrant must survive before the next stage starts
MOST_ROUNDS = 12


class Race:
    """Measures candidates and picks the winner. The first cell that works is the baseline, and runs in every set."""

    def __init__(
        self,
        journal: Journal,
        after_set: Callable[[], None] = lambda: None,
        announce: Callable[[str, list[Cell]], None] = lambda doing, cells: None,
    ) -> None:
        self._announce = announce
        self._journal, self._timetable, self._after_set = journal, Timetable(journal), after_set
        self._samples: Samples = {}
        self._cells: dict[str, Cell] = {}
        self._contenders: list[str] = []  # still in the race, fastest first; without the baseline
        self._dropped: set[str] = set()  # put out of the race, and not recalled as reserves
        self._not_evaluated: set[str] = set()  # time ran out before their metric was known
        self._first_fresh_set: int | None = None  # where the confirmation began, once it has enough sets to go by
        self._stopped: StopReason = "interrupted"
        self._answer: Best | None = None
        self._late: set[str] = set()  # measured after the winner was chosen
        self.sets = 0
        self.left_waiting: list[Cell] = []  # candidates that there was no time to measure

    @property
    def cells(self) -> list[Cell]:
        """Every cell that has run, with its results so far."""
        return list(self._cells.values())

    def run(self, stages: Iterable[list[Cell]]) -> None:
        for stage in filter(None, stages):
            with contextlib.suppress(OutOfTimeError):
                self._enter(stage)
            self.left_waiting += [cell for cell in stage if cell.id not in self._cells]
        try:
            self._confirm()
        except OutOfTimeError:
            self._stopped = "limit"
        is_cut_short = self.left_waiting or self._not_evaluated or self._stopped == "limit"
        self._answer = self._decide("limit" if is_cut_short else None)

    def use_what_is_left(self) -> None:
        """Give waiting candidates one set each beside the baseline. They cannot win, but their figures are shown."""
        if not (self.left_waiting and self._field()):
            return
        self._journal.read_the_clock()
        self._contenders, self._timetable.is_handed_over = [], True
        for cell in sorted(self.left_waiting, key=lambda cell: not cell.setup.mode.is_eager):  # eager needs no building
            if spare_s := self._timetable.admit([cell], self._field(), must_confirm=False):
                self._announce("Using the last seconds for", [cell])
                with contextlib.suppress(OutOfTimeError):
                    self._measure(lambda cost: 0, [cell], spare_s)
                    self._late.add(cell.id)
                    self._after_set()
        self.left_waiting = [cell for cell in self.left_waiting if cell.id not in self._cells]

    def fastest_to_miss_its_limit(self) -> Cell | None:
        """The fastest candidate whose results are beyond the user's limit, if it is ahead of all that could win."""
        missed = {id_: one for id_, one in self._samples.items() if one.inspection.over_limit and one.replicates}
        if not (missed and self._field()):
            return None
        as_if_ok = self._samples | {id_: dataclasses.replace(one, status="ok") for id_, one in missed.items()}
        ordered = sorted(self.cells, key=lambda cell: cell.id in missed)
        baseline, *others = (
            c for c in summarize(Group(""), ordered, GroupSamples(as_if_ok, self._stopped, 0))[1] if c.ok
        )
        able = [cell for cell in (baseline, *others) if cell.id not in missed and not obstacle(cell, is_final=False)]
        least = max((cell.merit(baseline) for cell in able), default=0) * (1 + baseline.setup.measure.margin)
        ahead = [cell for cell in others if cell.id in missed and cell.merit(baseline) > least]
        return self._cells[max(ahead, key=lambda cell: cell.merit(baseline)).id] if ahead else None

    def with_layer_errors(self, cell: Cell) -> Cell:
        if not cell.layer_trials:
            with contextlib.suppress(OutOfTimeError):
                self._summarize(self._journal.blame(cell, self._field()[0], self._samples, self._spare_s()), self.cells)
        return self._cells[cell.id]

    def samples(self) -> GroupSamples:
        return self._journal.group(self._samples, self._stopped)

    def best(self) -> Best:
        best = self._answer or self._decide("interrupted")
        late = {id_: "no time to confirm it" for id_ in self._late if id_ in self._cells and self._cells[id_].ok}
        return dataclasses.replace(best, lost=best.lost | late)

    def _decide(self, stopped: StopReason | None) -> Best:
        if not (field := self._field()):
            return Best(None, stopped=stopped)
        standings = self._standings()
        best = standings.decide(field, is_final=stopped != "interrupted" and self._first_fresh_set is not None)
        if stopped == "limit" and best.cell == field[0].id:  # an untried candidate may beat the baseline
            best = Best(None)
        leader = self._cells.get(best.cell or "", field[0])

        def why(cell: Cell) -> str:
            barred = obstacle(cell, is_evaluated=cell in field or cell.id in self._not_evaluated)
            return barred or (standings.against(cell, leader) if cell in field else _behind(cell))

        others = (cell for cell in self.cells if cell.ok and cell.id not in (best.cell, *best.tied))
        lost = {cell.id: reason for cell in others if (reason := why(cell))}
        return dataclasses.replace(best, finalists=[cell.id for cell in field], lost=lost, stopped=stopped)

    def _enter(self, entrants: list[Cell]) -> None:
        """Race the entrants against the contenders, until at most FINALISTS are left or time is short."""
        spare_s = self._timetable.admit(entrants, self._field(), self._has_a_promising_leader())
        if not (entrants := [cell for cell in entrants if cell.id in spare_s]):
            return
        self._announce("Trying", entrants)
        first = self.sets
        self._measure(_short_set, entrants, spare_s)
        self._contenders += [cell.id for cell in entrants if cell.id in self._cells]
        self._first_fresh_set = None
        while True:
            self._evaluate_the_leaders(1)
            self._drop_the_hopeless()
            self._after_set()
            is_known = self.sets - first >= FEWEST_SETS or not spare_s.keys() & set(self._contenders)
            keep_s = self._timetable.confirming_s(entrants[0].setup.measure, 1) * self._has_a_promising_leader()
            if (is_known and len(self._contenders) <= FINALISTS) or not self._has_time_for_a_set(keep_s):
                return
            self._measure(_short_set)

    def _confirm(self) -> None:
        """Measure the finalists again on fresh sets, since the sets that chose them flatter them."""
        while self._field():
            self._evaluate_the_leaders(FINALISTS + 1 if math.isinf(self._timetable.left_s) else 1)
            baseline, *contenders = self._field()
            effort, timetable = baseline.setup.measure, self._timetable
            room = sum(timetable.confirming_s(effort, count + 1) <= timetable.left_s for count in range(FINALISTS))
            able = [cell for cell in contenders if not obstacle(cell, is_final=False)][: max(1, room)]
            self._contenders = [cell.id for cell in able]
            if self.left_waiting and not able:
                raise OutOfTimeError  # measuring the baseline alone would decide nothing
            in_the_running = [cell.id for cell in (baseline, *able) if not obstacle(cell)]
            self._announce("Confirming", able or [baseline])
            self._measure_afresh(effort)
            self._evaluate_the_leaders(1)
            is_intact = all(self._cells[id_].ok and not obstacle(self._cells[id_]) for id_ in in_the_running)
            if not is_intact and (reserves := self._reserves()):
                self._contenders = [cell.id for cell in self._field()[1:] if not obstacle(cell)]
                self._dropped -= {cell.id for cell in reserves}
                self._enter(reserves)
            elif self._cells[baseline.id].ok:
                return

    def _measure_afresh(self, effort: Effort) -> None:
        """Run the confirming sets, and overtime if a finalist may yet win. Stop early if the baseline fails."""
        first, baseline = self.sets, self._field()[0]
        budget, self._first_fresh_set = Budget(effort, len(self._field()), self._timetable.left_s), None

        def changed(cells: list[Cell], **values: int) -> Samples:
            return {cell.id: dataclasses.replace(self._samples[cell.id], **values) for cell in cells}  # type: ignore[arg-type]

        def one_more_set() -> bool:
            if not self._has_time_for_a_set():
                raise OutOfTimeError
            self._measure(budget.rounds)
            budget.charge(self._journal.entries[-1].cost_s)
            if budget.sets == min(SETS_OF_LONG_STEPS, effort.min_sets, effort.max_sets):
                self._summarize(self._samples | changed(self._field()[1:], first_counted_set=first), self.cells)
                self._first_fresh_set = first
            self._after_set()
            return self._cells[baseline.id].ok

        while not (stopped := budget.why_stop(changed(self._field(), first_counted_set=first))):
            if budget.sets >= effort.min_sets and not self._has_time_for_a_set():
                stopped = "time"
                break
            if not one_more_set():
                return
        self._stopped, in_budget = stopped, budget.sets
        last = min(effort.max_sets, overtime.LONGEST_OVERTIME * in_budget) * (effort.overtime and stopped != "precise")
        for look in min(last, math.ceil(overtime.MIDWAY * in_budget)), last:
            if budget.sets >= look or not self._standings().may_yet_be_beaten(self._field(), last / budget.sets):
                return
            self._samples |= changed(self._field(), overtime_from=first + in_budget)
            while budget.sets < look:
                if not one_more_set():
                    return

    def _field(self) -> list[Cell]:
        """Return the baseline, and then the contenders that still work."""
        baseline = [cell for cell in self.cells if cell.ok][:1]
        contenders = (self._cells[id_] for id_ in self._contenders)
        return baseline + [cell for cell in contenders if cell.ok and cell not in baseline]

    def _shared_sets(self) -> int:
        """Count the latest sets that had the whole field in them, back to the confirmation's start if there is one."""
        own = [{one.set for one in self._samples[cell.id].replicates} for cell in self._field()]
        counting = range(self.sets - 1, (self._first_fresh_set or 0) - 1, -1)
        return next((n for n, number in enumerate(counting) if not all(number in sets for sets in own)), len(counting))

    def _standings(self) -> Standings:
        shared = self._shared_sets()  # none, if a cell that was dropped has just replaced a failed baseline
        return Standings(self._field(), self._samples, self.sets - shared if shared else 0)

    def _has_a_promising_leader(self) -> bool:
        return bool(self._field()) and self._standings().has_a_promising_leader(self._field())

    def _spare_s(self) -> float:
        """Return the seconds that new work must leave: to hand over, and for half a confirmation if one is owed."""
        rivals = [cell for cell in self._field() if not awaits_evaluation(cell) or cell is self._field()[0]]
        is_owed = self._first_fresh_set is None and rivals and self._standings().has_a_promising_leader(rivals)
        half_s = self._timetable.confirming_s(rivals[0].setup.measure, 1) / 2 if is_owed else 0
        return self._timetable.handing_over_s + half_s

    def _has_time_for_a_set(self, keep_s: float = 0) -> bool:
        return self._timetable.set_s(len(self._field())) + keep_s <= self._timetable.left_s

    def _measure(
        self, rounds: Rounds, entrants: Iterable[Cell] = (), spare_s: Mapping[str, float] | None = None
    ) -> None:
        """Run one set of the field and the entrants. State changes only after it, so an interrupt loses just that."""
        field, entrants = self._field(), list(entrants)
        new = {cell.id: cell for cell in entrants if cell.id not in self._cells}
        running = list({cell.id: cell for cell in (*field, *entrants)}.values())
        spare: dict[str | None, float] = {None: self._spare_s() if entrants else self._timetable.handing_over_s}
        spare |= {id_: seconds for id_, seconds in (spare_s or {}).items() if id_ in new}
        samples = self._samples | {id_: CellSamples() for id_ in new}
        samples = self._journal.measure(running, samples, self.sets, rounds, spare)
        self._timetable.note_set(field, entrants)
        samples = {id_: one for id_, one in samples.items() if one.status != "pending"}
        self._summarize(samples, [cell for cell in (self._cells | new).values() if cell.id in samples])
        self.sets += 1

    def _summarize(self, samples: Samples, cells: list[Cell]) -> None:
        cells = summarize(Group(""), cells, GroupSamples(samples, self._stopped, 0))[1]
        self._samples, self._cells = samples, {cell.id: cell for cell in cells}

    def _evaluate_the_leaders(self, count: int) -> None:
        """Run the metric, which is slow, only on the `count` fastest cells that may win, counting the baseline."""
        while field := self._field():
            ranked = self._standings().ranked([cell for cell in field if not obstacle(cell, is_final=False)])
            cell = next((cell for cell in ranked[:count] if cell is not field[0] and awaits_evaluation(cell)), None)
            if cell is None:
                return
            try:
                self._summarize(self._journal.evaluate(cell, field[0], self._samples, self._spare_s()), self.cells)
            except OutOfTimeError:
                self._contenders.remove(cell.id)
                self._not_evaluated.add(cell.id)

    def _drop_the_hopeless(self) -> None:
        field = self._field()
        kept = self._standings().survivors(field, self._shared_sets()) if field else []
        self._dropped |= {cell.id for cell in field[1:] if cell not in kept}
        self._contenders = [cell.id for cell in kept]

    def _reserves(self) -> list[Cell]:
        """Return the fastest dropped candidates, to replace a finalist that has since failed or broken a limit."""
        field = self._field()
        out = (self._cells[id_] for id_ in sorted(self._dropped))
        able = [cell for cell in out if cell.ok and cell not in field and not obstacle(cell, is_evaluated=False)]
        return sorted(able, key=lambda cell: -cell.merit(field[0]))[:FINALISTS]


def _behind(cell: Cell) -> str:
    return f"behind after {counted(cell.replicates, 'repeat')}"


def _short_set(cost: HeatCost) -> int:
    """Return the number of rounds that takes about as long as starting the replicates did."""
    return min(MOST_ROUNDS, round(cost.start_s / cost.round_s))
