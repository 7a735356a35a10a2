"""What a search can still afford under `limit.time_s`, by what its sets have cost so far."""

import math
from collections.abc import Callable, Iterator

from runner.analysis.effort import overtime
from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import student
from runner.records.parts import EAGER, Mode
from runner.records.results import Cell
from runner.records.setup import Effort
from runner.scheduling.budget import SETS_OF_LONG_STEPS
from runner.search.journal import Journal

# Handing over builds the model a few more times, and tries the folder in a new interpreter.
HANDING_OVER_S, HANDING_OVER_REPLICATES = 5, 3
PIPELINE_S = 15  # importing the library's own, checking against it, and timing both
SHORTEST_COMPILATION_S = 20  # Inductor's, with empty caches
SHARE_AFTER_AN_EXPORT = 0.5  # of the first converter's time; the next finds its export and exact reference there
STEPS_OF_A_REPLICATE = 2  # at the least
MOST_SETS_OF_LONG_STEPS = 8  # a lead that needs more is too small to keep other candidates out
BATCH_SHARE = 1 / 3  # of the time that is left
LEAST_NOISE = 0.05  # of one set's log ratio; two or three sets may agree by chance


class Timetable:
    def __init__(self, journal: Journal, has_a_likely_winner: Callable[[], bool]) -> None:
        self._journal, self._has_a_likely_winner = journal, has_a_likely_winner
        self._replicate_s = 0.0
        self._entering_s: dict[str, float] = {}  # by mode
        self._compiling_s = 0.0
        self._has_exported = False
        self._folder_s = HANDING_OVER_S
        self.is_handed_over = False
        self.sets_of_long_steps = SETS_OF_LONG_STEPS  # that should confirm the leader
        self.is_tight = False  # the baseline's steps are so long that each is worth sparing

    @property
    def handing_over_s(self) -> float:
        """With long steps it is a large part of the limit, and is spent on finding a winner until there is one."""
        is_owed = self._replicate_s and not self.is_handed_over and (not self.is_tight or self._has_a_likely_winner())
        return self._folder_s + HANDING_OVER_REPLICATES * self._replicate_s if is_owed else 0

    @property
    def left_s(self) -> float:
        """The seconds left for measuring, after those kept for handing over."""
        return self._journal.left_s - self.handing_over_s

    def set_s(self, cells: int) -> float:
        return cells * self._replicate_s

    def confirming_s(self, effort: Effort, finalists: int) -> float:
        sets = math.ceil(overtime.MIDWAY * self.sets_of_long_steps) if self.is_tight else effort.min_sets
        return min(sets, effort.max_sets) * self.set_s(1 + finalists)

    def note_leader(self, log_lead: float, noise: float) -> None:
        def is_enough(sets: int) -> bool:
            return student(sets - 1, rule.FIRST_LOOK) * max(noise, LEAST_NOISE) / math.sqrt(sets) < log_lead

        counts = range(SETS_OF_LONG_STEPS, MOST_SETS_OF_LONG_STEPS + 1)
        self.sets_of_long_steps = next(filter(is_enough, counts), SETS_OF_LONG_STEPS)

    def note_baseline(self, inherited: Cell) -> None:
        assert inherited.step_ms
        self.is_tight = inherited.setup.spares_steps_of(inherited.step_ms.deciding)
        steps_ms = STEPS_OF_A_REPLICATE * inherited.step_ms.deciding
        self._replicate_s = self._replicate_s or (steps_ms + (inherited.startup_ms or 0)) / 1000

    def note_set(self, field: list[Cell], entrants: list[Cell]) -> None:
        entry = self._journal.entries[-1]
        if any(cell.setup.model.options.get("dataset") for cell in (*field, *entrants)):
            self._folder_s = HANDING_OVER_S + PIPELINE_S
        if not field and entry.heat:
            self.is_tight = entrants[0].setup.spares_steps_of(entry.heat.step_ms)
        if not entrants:
            self._replicate_s = entry.seconds / len(field)
        elif charged := len(field) + sum(not cell.setup.mode.compiles for cell in entrants):  # compiling is not
            self._replicate_s = min(self._replicate_s or math.inf, entry.cost_s / charged)
        for mode in (cell.setup.mode for cell in entrants):
            self._entering_s[mode.code] = (entry.seconds - self.set_s(len(field))) / len(entrants)
            self._compiling_s = self._entering_s[mode.code] if mode.compiles else self._compiling_s
            self._has_exported |= _converts_an_export(mode)

    def in_batches(self, entrants: list[Cell]) -> Iterator[list[Cell]]:
        """A set that overruns the limit is lost whole, and its entrants may well take twice what is expected."""
        batch: list[Cell] = []
        for cell in entrants:
            if batch and sum(map(self._expected_s, [*batch, cell])) > BATCH_SHARE * self.left_s:
                yield batch
                batch = []
            batch.append(cell)
        yield batch

    def admit(self, entrants: list[Cell], field: list[Cell], must_confirm: bool) -> dict[str, float]:
        """Choose the entrants that are likely to fit. Returns, by id, the seconds that must be left once each is built.

        Unless `must_confirm`, the first entrant may use the confirmation's time, since there is no leader to confirm.
        """
        admitted: dict[str, float] = {}
        spent_s = self.set_s(len(field))
        for cell in entrants:
            keep_s = self.confirming_s(cell.setup.measure, 1) if must_confirm or admitted else 0
            if spent_s + self._expected_s(cell) + keep_s <= self.left_s:
                spent_s += self._expected_s(cell)
                admitted[cell.id] = self.handing_over_s + keep_s + self.set_s(len(field) + len(admitted) + 1)
        return admitted

    def _expected_s(self, cell: Cell) -> float:
        mode = cell.setup.mode
        unseen_s = self._entering_s.get(EAGER.code, 0)  # a mode that has not entered yet is built and checked too
        if mode.compiles:
            share = SHARE_AFTER_AN_EXPORT if self._has_exported and _converts_an_export(mode) else 1
            unseen_s = max(unseen_s, share * self._compiling_s)
        if mode.uses_inductor:
            unseen_s = max(unseen_s, SHORTEST_COMPILATION_S)
        return max(self.set_s(1), self._entering_s.get(mode.code, unseen_s))


def _converts_an_export(mode: Mode) -> bool:
    return mode.traits.own_kernels and not mode.traits.own_loop
