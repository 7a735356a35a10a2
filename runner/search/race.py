"""The measuring behind `best`: candidates race in short sets, and the last few are confirmed on fresh ones.

A *set* times each cell once, in a new process. The candidates of a new stage are its *entrants*, and those that are
still in the race are the *contenders*. The *field* is the baseline and the contenders. A contender that falls behind
is dropped, and becomes a *reserve*, to be called back if a finalist fails or the leader falls below it.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping

from runner.analysis.effort import overtime
from runner.analysis.effort.allocation import HeatCost
from runner.analysis.summary import summarize
from runner.processes.connection import OutOfTimeError
from runner.records.results import Best, Cell, Group, Loss
from runner.records.samples import CellSamples, GroupSamples, StopReason
from runner.records.setup import Effort, Setup
from runner.render.answers.losing import why_lost
from runner.scheduling.budget import SETS_OF_LONG_STEPS, Budget
from runner.scheduling.sets import Rounds, Samples
from runner.search.journal import Journal
from runner.search.standings import (
    FINALISTS,
    HOPELESS,
    Standings,
    awaits_evaluation,
    lasting_obstacle,
    obstacle,
    obstacle_before_the_metric,
)
from runner.search.timetable import Timetable
from runner.search.trade_off import unbeaten

FEWEST_SETS = 2  # that an entrant must survive before the next stage starts
MOST_ROUNDS = 12


class Race:
    """Measures candidates and picks the winner. The first cell that works is the baseline, and runs in every set."""

    def __init__(
        self,
        journal: Journal,
        after_set: Callable[[], None] = lambda: None,
        announce: Callable[[str, list[Cell]], None] = lambda doing, cells: None,
        inherited: Samples | None = None,
    ) -> None:
        """`inherited` is what a search under other limits has measured. Those candidates begin as reserves."""
        self._inherited = inherited or {}
        self._announce = announce
        self._journal, self._after_set = journal, after_set
        self._timetable = Timetable(journal, self._has_a_likely_winner)
        self._samples: Samples = {}
        self._cells: dict[str, Cell] = {}
        self._contenders: list[str] = []  # still in the race, fastest first; without the baseline
        self._dropped: set[str] = set()  # put out of the race, and not recalled as reserves
        self._recalled: set[str] = set()
        self._not_evaluated: set[str] = set()  # time ran out before their metric was known
        self._first_fresh_set: int | None = None  # where the confirmation began, once it has enough sets to go by
        self._stopped: StopReason = "interrupted"
        self._answer: Best | None = None
        self._late: set[str] = set()  # measured after the winner was chosen
        self.sets = max((one.set + 1 for cell in self._inherited.values() for one in cell.replicates), default=0)
        self.left_waiting: list[Cell] = []  # candidates that there was no time to measure

    @property
    def cells(self) -> list[Cell]:
        """Every cell that has run, with its results so far."""
        return list(self._cells.values())

    def run(self, stages: Iterable[list[Cell]]) -> None:
        for stage in filter(None, stages):
            with contextlib.suppress(OutOfTimeError):
                self._inherit([cell for cell in stage if cell.id in self._inherited])
                for batch in self._timetable.in_batches([cell for cell in stage if cell.id not in self._inherited]):
                    self._enter(batch)
            self.left_waiting += [cell for cell in stage if cell.id not in self._cells]
        self._finish(self._confirm_with_the_inherited if self._inherited else self._confirm)

    def disqualify(self, winner: Cell, reason: str) -> None:
        """Choose again without the winner: among the other finalists, and the reserves that may beat them."""

        def call_the_reserves() -> None:
            if self._recall(self._reserves_ahead()):
                self._confirm()

        self._answer = None
        self._summarize(self._journal.refuse(winner, self._field()[0], self._samples, reason), self.cells)
        self._finish(call_the_reserves)

    def _finish(self, confirm: Callable[[], None]) -> None:
        try:
            confirm()
            self._evaluate_the_leaders(1)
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
        for cell in self.left_waiting:
            spare_s = self._timetable.admit([cell], self._field(), must_confirm=False)
            if spare_s:
                self._announce("Using the last seconds for", [cell])
                with contextlib.suppress(OutOfTimeError):
                    self._measure(lambda cost: 0, [cell], spare_s)
                    self._late.add(cell.id)
                    self._after_set()
        self.left_waiting = [cell for cell in self.left_waiting if cell.id not in self._cells]

    def fastest_to_miss_its_limit(self) -> Cell | None:
        """The fastest candidate whose results are beyond the user's limit, if it is ahead of all that could win."""
        missed = {cell.id for cell in self.cells if cell.breaks_a_limit}
        if not missed or not self._field():
            return None
        baseline, *others = self._with_the_times_of_all()
        able = [cell for cell in (baseline, *others) if cell.id not in missed and not lasting_obstacle(cell)]
        to_beat = max((cell.merit(baseline) for cell in able), default=0) * (1 + baseline.setup.measure.margin)
        ahead = [cell for cell in others if cell.id in missed and cell.merit(baseline) > to_beat]
        if not ahead:
            return None
        fastest = max(ahead, key=lambda cell: cell.merit(baseline))
        return self._cells[fastest.id]

    def _with_the_times_of_all(self) -> list[Cell]:
        """The working cells, and after them those beyond a limit on results, with the times they would have had."""
        wrong = {cell.id for cell in self.cells if cell.breaks_a_limit and self._samples[cell.id].replicates}
        samples = self._samples | {id_: dataclasses.replace(self._samples[id_], status="ok") for id_ in wrong}
        ordered = sorted(self.cells, key=lambda cell: cell.id in wrong)
        _, cells = summarize(Group(""), ordered, GroupSamples(samples, self._stopped, 0))
        return [cell for cell in cells if cell.ok]

    def with_layer_errors(self, cell: Cell) -> Cell:
        if not cell.layer_trials:
            with contextlib.suppress(OutOfTimeError):
                self._summarize(self._journal.blame(cell, self._field()[0], self._samples, self._spare_s()), self.cells)
        return self._cells[cell.id]

    def samples(self) -> GroupSamples:
        return self._journal.group(self._samples, self._stopped)

    def best(self) -> Best:
        best = self._answer or self._decide("interrupted")
        losses = dict(best.lost_codes)
        unraced = self._late | {cell.id for cell in self.left_waiting}
        for cell in (cell for cell in self.cells if cell.ok and cell.id in unraced):
            baseline, leader = self._field()[0], self._cells.get(best.cell or "")
            is_hopeless = leader and HOPELESS * cell.merit(baseline) < leader.merit(baseline)
            losses[cell.id] = "dropped" if is_hopeless else "no_time"
        in_words = {id_: why_lost(loss, self._cells[id_]) for id_, loss in losses.items()}
        options = unbeaten(self._with_the_times_of_all(), best) if self._answer and self._field() else []
        return dataclasses.replace(best, lost=in_words, lost_codes=losses, trade_off=options)

    def _decide(self, stopped: StopReason | None) -> Best:
        field = self._field()
        if not field:
            return Best(None, stopped=stopped)
        standings, baseline = self._standings(), field[0]
        best = standings.decide(field, is_final=stopped != "interrupted" and self._first_fresh_set is not None)
        if stopped == "limit" and best.cell == baseline.id:  # an untried candidate may beat it
            best = Best(None)
        leader = self._cells[best.cell] if best.cell else baseline
        losses = {}
        for cell in self.cells:
            if cell.ok and cell.id not in (best.cell, *best.tied):
                loss = self._loss(cell, leader, standings)
                if cell is baseline and best.speedup and best.speedup.verdict == "faster":
                    loss = obstacle(cell) or "slower"  # the same comparison as the answer's, and so the same verdict
                if loss:
                    losses[cell.id] = loss
        return dataclasses.replace(best, finalists=[cell.id for cell in field], lost_codes=losses, stopped=stopped)

    def _loss(self, cell: Cell, leader: Cell, standings: Standings) -> Loss | None:
        """Why a working cell has not won. None for a baseline that leads only since time ran out."""
        if cell in self._field():
            if cell is leader:
                return obstacle(cell)
            return obstacle(cell) or standings.loss(cell, leader)
        if cell.id in self._not_evaluated:
            return obstacle(cell) or "dropped"
        return obstacle_before_the_metric(cell) or "dropped"

    def _inherit(self, cells: list[Cell]) -> None:
        """Judge them by the present limits. Run the metric on whichever then leads, since later stages go by that."""
        if not cells:
            return
        self._announce("Taking over", cells)
        judged = {cell.id: self._journal.judge(cell, self._inherited[cell.id], self._field()) for cell in cells}
        self._summarize(self._samples | judged, [*self.cells, *cells])
        self._dropped |= judged.keys()
        while field := self._field():
            self._timetable.note_baseline(field[0])
            able = [cell for cell in self.cells if cell.ok and not lasting_obstacle(cell)]
            able = [cell for cell in able if awaits_evaluation(cell) or not obstacle(cell)]
            leader = max(able, key=lambda cell: cell.merit(field[0]), default=field[0])
            if leader is field[0] or not awaits_evaluation(leader):
                return
            self._summarize(self._journal.evaluate(leader, field[0], self._samples, self._spare_s()), self.cells)

    def _confirm_with_the_inherited(self) -> None:
        field, ahead, first = self._field(), self._reserves_ahead(), self.sets
        near = [cell for cell in ahead if HOPELESS * cell.merit(field[0]) > ahead[0].merit(field[0])]
        self._recall(near)
        unmeasured = (cell for cell in near if self._samples[cell.id].replicates[-1].set < first)
        self.left_waiting += [cell for cell in unmeasured if self._cells[cell.id].ok]
        self._confirm()

    def _enter(self, entrants: list[Cell]) -> None:
        """Race the entrants against the contenders, until at most FINALISTS are left or time is short."""
        spare_s = self._timetable.admit(entrants, self._field(), self._has_a_promising_leader())
        entrants = [cell for cell in entrants if cell.id in spare_s]
        if not entrants:
            return
        self._announce("Trying", entrants)
        first = self.sets
        short_set = functools.partial(_short_set, self._timetable, entrants[0].setup)
        self._measure(short_set, entrants, spare_s)
        self._contenders += [cell.id for cell in entrants if cell.id in self._cells]
        if again := [cell for cell in entrants if cell.id in self._recalled and self._cells[cell.id].ok]:
            self._summarize(self._samples | self._counted_from(first, again), self.cells)  # old figures flatter them
        self._first_fresh_set = None
        while True:
            self._evaluate_the_leaders(1)
            self._drop_the_hopeless()
            if self._timetable.is_tight and (field := self._field()):
                self._timetable.note_leader(*Standings(field, self._samples, 0).lead_and_noise(field))
            self._after_set()
            fewest = 1 if self._timetable.is_tight else FEWEST_SETS
            are_entrants_known = self.sets - first >= fewest or not any(map(self._is_open, entrants))
            if are_entrants_known and len(self._contenders) <= FINALISTS:
                return
            keep_s = 0.0
            if self._has_a_promising_leader():
                keep_s = self._timetable.confirming_s(entrants[0].setup.measure, 1)
            if not self._has_time_for_a_set(keep_s):
                return
            self._measure(short_set)

    def _is_open(self, entrant: Cell) -> bool:
        """Whether it is still in the race, and not so far ahead that another set would tell nothing."""
        cell, field = self._cells.get(entrant.id), self._field()
        return entrant.id in self._contenders and not (cell in field and self._standings().is_clear_of_all(cell, field))

    def _confirm(self) -> None:
        """Measure the finalists again on fresh sets, since the sets that chose them flatter them."""
        while self._field():
            self._evaluate_the_leaders(FINALISTS + 1 if math.isinf(self._timetable.left_s) else 1)
            baseline, *contenders = self._field()
            effort = baseline.setup.measure
            able = [cell for cell in contenders if not lasting_obstacle(cell)][: self._affordable_finalists(effort)]
            self._dropped |= {cell.id for cell in contenders if cell not in able}
            self._contenders = [cell.id for cell in able]
            if self.left_waiting and not able:
                raise OutOfTimeError  # measuring the baseline alone would decide nothing
            in_the_running = [cell.id for cell in (baseline, *able) if not obstacle(cell)]
            self._announce("Confirming", able or [baseline])
            self._measure_afresh(effort)
            self._evaluate_the_leaders(1)
            is_intact = all(self._cells[id_].ok and not obstacle(self._cells[id_]) for id_ in in_the_running)
            reserves = self._reserves_ahead() if is_intact else self._reserves()
            if not self._recall(reserves) and self._cells[baseline.id].ok:
                return

    def _recall(self, reserves: list[Cell]) -> bool:
        """Race them against the finalists. Returns whether there is anything new to confirm."""
        if not reserves:
            return False
        self._contenders = [cell.id for cell in self._field()[1:] if not obstacle(cell)]
        self._dropped -= {cell.id for cell in reserves}
        self._recalled |= {cell.id for cell in reserves}
        confirmed_from, finalists, baseline = self._first_fresh_set, set(self._contenders), self._field()[0].id
        self._enter(reserves)
        if (
            confirmed_from is None
            or not set(self._contenders) <= finalists
            or self._field()[:1] != [self._cells[baseline]]
        ):
            return True
        self._first_fresh_set = confirmed_from  # they have lost again, and the confirmation stands
        return False

    def _affordable_finalists(self, effort: Effort) -> int:
        """How many finalists there is time to confirm; at least one."""
        for count in range(FINALISTS, 1, -1):
            if self._timetable.confirming_s(effort, count) <= self._timetable.left_s:
                return count
        return 1

    def _measure_afresh(self, effort: Effort) -> None:
        """Run the confirming sets, and overtime if a finalist may yet win. Stop early if the baseline fails."""
        first = self.sets
        budget = Budget(effort, len(self._field()), self._timetable.left_s)
        self._first_fresh_set = None
        while True:
            stopped = budget.why_stop(self._counted_from(first, self._field()))
            if not stopped and budget.sets >= effort.min_sets:
                stopped = "time" if not self._has_time_for_a_set() else None
                stopped = "decided" if self._is_decided() else stopped
            if not stopped and self._timetable.is_tight and budget.sets >= SETS_OF_LONG_STEPS:
                is_due = budget.sets >= self._timetable.sets_of_long_steps
                is_enough = is_due and self._standings().has_a_runaway(self._field())
                stopped = "long_steps" if is_enough or not self._has_time_for_a_set() else None
            if stopped:
                break
            if not self._confirming_set(budget, effort, first):
                return
        self._stopped = stopped
        if effort.overtime and stopped != "precise":
            self._go_into_overtime(budget, effort, first)

    def _is_decided(self) -> bool:
        """Whether a candidate leads by so much that more steps could change only the digits of its speedup."""
        field, standings = self._field(), self._standings()
        leader = standings.ranked(field)[0]
        return leader is not field[0] and leader.merit(field[0]) >= HOPELESS and standings.has_a_runaway(field)

    def _go_into_overtime(self, budget: Budget, effort: Effort, first: int) -> None:
        """Measure beyond the budget while that may show a finalist to be faster. The figures are looked at twice."""
        in_budget = budget.sets
        last = min(effort.max_sets, overtime.LONGEST_OVERTIME * in_budget)
        midway = min(last, math.ceil(overtime.MIDWAY * in_budget))
        for look in midway, last:
            if budget.sets >= look or not self._standings().may_yet_be_beaten(self._field(), last / budget.sets):
                return
            for cell in self._field():
                self._samples[cell.id] = dataclasses.replace(self._samples[cell.id], overtime_from=first + in_budget)
            while budget.sets < look:
                if not self._confirming_set(budget, effort, first):
                    return

    def _confirming_set(self, budget: Budget, effort: Effort, first: int) -> bool:
        """Measure one set of the confirmation that began with set `first`. Return whether the baseline still works."""
        baseline = self._field()[0]
        if not self._has_time_for_a_set():
            raise OutOfTimeError

        is_short = (self._timetable.is_tight and math.isfinite(self._timetable.left_s)) or self._is_decided()

        def rounds(cost: HeatCost) -> int:
            planned = budget.rounds(cost)
            return 0 if is_short else planned  # more sets tell more than longer ones

        # A template shifts a time by a few percent, which cannot matter then. Several cost degrees of freedom.
        self._measure(rounds, templates=1 if self._timetable.is_tight and self._is_decided() else None)
        budget.charge(self._journal.entries[-1].cost_s)
        has_just_enough_sets = budget.sets == min(SETS_OF_LONG_STEPS, effort.min_sets, effort.max_sets)
        if has_just_enough_sets:  # from now on, only the fresh sets count
            self._summarize(self._samples | self._counted_from(first, self._field()[1:]), self.cells)
            self._first_fresh_set = first
        self._after_set()
        return self._cells[baseline.id].ok

    def _counted_from(self, first: int, cells: list[Cell]) -> Samples:
        return {cell.id: dataclasses.replace(self._samples[cell.id], first_counted_set=first) for cell in cells}

    def _field(self) -> list[Cell]:
        """Return the baseline, and then the contenders that still work."""
        baseline = [cell for cell in self.cells if cell.ok][:1]
        contenders = (self._cells[id_] for id_ in self._contenders)
        return baseline + [cell for cell in contenders if cell.ok and cell not in baseline]

    def _shared_sets(self) -> int:
        """Count the latest sets that had the whole field in them, back to the confirmation's start if there is one."""
        sets_by_cell = [{one.set for one in self._samples[cell.id].replicates} for cell in self._field()]
        count = 0
        for number in reversed(range(self._first_fresh_set or 0, self.sets)):
            if not all(number in sets for sets in sets_by_cell):
                break
            count += 1
        return count

    def _standings(self) -> Standings:
        shared = self._shared_sets()  # none, if a cell that was dropped has just replaced a failed baseline
        return Standings(self._field(), self._samples, self.sets - shared if shared else 0)

    def _has_a_promising_leader(self) -> bool:
        if self._inherited and self._reserves_ahead():
            return True
        return bool(self._field()) and self._standings().has_a_promising_leader(self._field())

    def _has_a_likely_winner(self) -> bool:
        """A promising leader counts until its confirmation has enough sets to go by."""
        field = self._field()
        if self._first_fresh_set is None or not field:
            return self._has_a_promising_leader()
        return self._standings().decide(field, is_final=False).cell not in (None, field[0].id)

    def _spare_s(self) -> float:
        """Return the seconds that new work must leave: to hand over, and for half a confirmation if one is owed."""
        rivals = [cell for cell in self._field() if not awaits_evaluation(cell) or cell is self._field()[0]]
        spare_s = self._timetable.handing_over_s
        if self._first_fresh_set is None and rivals and self._standings().has_a_promising_leader(rivals):
            spare_s += self._timetable.confirming_s(rivals[0].setup.measure, 1) / 2
        return spare_s

    def _has_time_for_a_set(self, keep_s: float = 0) -> bool:
        return self._timetable.set_s(len(self._field())) + keep_s <= self._timetable.left_s

    def _measure(
        self,
        rounds: Rounds,
        entrants: Iterable[Cell] = (),
        spare_s: Mapping[str, float] | None = None,
        templates: int | None = None,
    ) -> None:
        """Run one set of the field and the entrants. State changes only after it, so an interrupt loses just that."""
        field, entrants = self._field(), list(entrants)
        new = {cell.id: cell for cell in entrants if cell.id not in self._cells}
        running = list({cell.id: cell for cell in (*field, *entrants)}.values())
        spare: dict[str | None, float] = {None: self._spare_s() if entrants else self._timetable.handing_over_s}
        spare |= {id_: seconds for id_, seconds in (spare_s or {}).items() if id_ in new}
        samples = self._samples | {id_: CellSamples() for id_ in new}
        samples = self._journal.measure(running, samples, self.sets, rounds, spare, templates)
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
            ranked = self._standings().ranked([cell for cell in field if not lasting_obstacle(cell)])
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
        able = [cell for cell in out if cell.ok and cell not in field and not obstacle_before_the_metric(cell)]
        return sorted(able, key=lambda cell: -cell.merit(field[0]))[:FINALISTS]

    def _reserves_ahead(self) -> list[Cell]:
        """Those whose figures are better than what is left of the leader's. Each gets one more look."""
        field = self._field()
        if not field:
            return []
        leading = max((cell.merit(field[0]) for cell in field if not obstacle(cell)), default=0)
        to_beat = leading * (1 + field[0].setup.measure.margin)
        return [cell for cell in self._reserves() if cell.merit(field[0]) > to_beat and cell.id not in self._recalled]


def _short_set(timetable: Timetable, setup: Setup, cost: HeatCost) -> int:
    """Return the number of rounds that takes about as long as starting the replicates did."""
    if timetable.is_tight or setup.spares_steps_of(cost.step_ms):
        return 0
    return min(MOST_ROUNDS, round(cost.start_s / cost.round_s))
