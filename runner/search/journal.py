"""The measuring that a search asks for, with a record of each result and of the time that was then left.

A search decides by these records alone. Replaying them makes it ask for the same things, which is how it resumes.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from runner.analysis.effort.allocation import HeatCost
from runner.machine.monitor import Monitor
from runner.processes.connection import OutOfTimeError
from runner.records.errors import CellError, UserError
from runner.records.machine import Conditions
from runner.records.protocol import Checked
from runner.records.results import Cell
from runner.records.samples import CellSamples, GroupSamples, StopReason
from runner.scheduling.checker import Checker, with_verdict
from runner.scheduling.explaining import blamed
from runner.scheduling.sets import Rounds, Samples, Sets, despite_pauses, failed
from runner.scheduling.testbed import Testbed


@dataclass(frozen=True)
class Entry:
    """One set, one run of the metric, one search for fragile modules, or a look at the clock."""

    asked: list[str]  # cell ids
    found: Samples | None  # with only the new replicates; None if time ran out
    seconds: float = 0
    cost_s: float = 0  # without what is done only once for a cell
    heat: HeatCost | None = None
    checking_s: float = 0
    conditions: Conditions = dataclasses.field(default_factory=Conditions)
    left_s: float | None = None  # None without a limit


class Journal:
    def __init__(
        self,
        testbed: Testbed,
        monitor: Monitor,
        limit_s: float = math.inf,
        earlier: Sequence[Entry] = (),
        keep: Callable[[Entry], None] = lambda entry: None,
        say: Callable[[str], None] = lambda message: None,
        seed: int | None = None,
    ) -> None:
        """`keep` gets each new entry. `earlier` entries are replayed first, and the last one gives the time left."""
        self._testbed, self._monitor, self._keep, self._say = testbed, monitor, keep, say
        self._checker = Checker(testbed, is_alone=False, evaluates_all=False)
        self._sets = Sets(testbed, monitor, self._checker, seed)
        self._earlier, self._limit_s = earlier, limit_s
        self.end_s = testbed.now_s() + _left_after(earlier, limit_s)
        self.entries: list[Entry] = []
        self._lacks_a_recording = bool(earlier)  # the baseline was checked by another command

    @property
    def left_s(self) -> float:
        return _left_after(self.entries, self._limit_s)

    @property
    def is_replaying(self) -> bool:
        return len(self.entries) < len(self._earlier)

    def measure(
        self,
        cells: list[Cell],
        samples: Samples,
        number: int,
        rounds: Rounds,
        spare_s: Mapping[str | None, float],
        templates: int | None = None,
    ) -> Samples:
        """Return the samples with one more set, in which a cell that could not be built in time is `pending`.

        `spare_s` is the time that must be left: by id when a new cell has been built, and under None at the set's end.
        """
        heats: list[HeatCost] = []

        def noting(cost: HeatCost) -> int:
            heats.append(cost)
            return rounds(cost)

        def one_set(asked: list[str]) -> Entry:
            latest = {id_: self.end_s - seconds for id_, seconds in spare_s.items() if id_}
            found, cost_s = self._sets.measure(cells, samples, number, noting, self._say, latest, templates)
            return Entry(asked, found, cost_s=cost_s, heat=next(reversed(heats), None))

        was_replaying, found = self.is_replaying, self._next(cells, samples, spare_s[None], one_set)
        if was_replaying and (heat := self.entries[-1].heat):
            rounds(heat)  # a Budget records each heat's cost in this call
        return found

    def evaluate(self, cell: Cell, baseline: Cell, samples: Samples, spare_s: float) -> Samples:
        def run_the_metric(asked: list[str]) -> Entry:
            self._say(f"Evaluating {cell.name}.")
            evaluate = functools.partial(self._checker.evaluate, cell, cell.peak_device_memory_mb or 0)
            try:
                checked = despite_pauses(evaluate, self._say)
                return Entry(asked, {cell.id: self._checker.with_verdict(cell, samples[cell.id], checked)})
            except CellError as error:
                return Entry(asked, {cell.id: failed(samples[cell.id], error)})

        return self._next([baseline, cell], samples, spare_s, run_the_metric)

    def judge(self, cell: Cell, inherited: CellSamples, field: list[Cell]) -> CellSamples:
        """Give samples from another search the status that they have under this one's limits."""
        self._lacks_a_recording = True
        if inherited.status != "ok":
            return inherited
        return with_verdict(cell, inherited, Checked(inherited.check, inherited.inspection), (field or [cell])[0].way)

    def blame(self, cell: Cell, baseline: Cell, samples: Samples, spare_s: float) -> Samples:
        def try_its_modules(asked: list[str]) -> Entry:
            self._say(f"Looking for the modules that {cell.name} loses accuracy in.")
            return Entry(
                asked, {cell.id: despite_pauses(lambda: blamed(self._testbed, cell, samples[cell.id]), self._say)}
            )

        return self._next([baseline, cell], samples, spare_s, try_its_modules)

    def refuse(self, cell: Cell, baseline: Cell, samples: Samples, reason: str) -> Samples:
        """Record that a cell has failed outside the race."""
        error = CellError("failed", reason)
        found = {cell.id: failed(samples[cell.id], error)}
        return self._next([baseline, cell], samples, 0, lambda asked: Entry(asked, found))

    def earlier_refusal_of(self, cell: Cell) -> str | None:
        """The reason, if that is the next entry to be replayed."""
        entry = self._earlier[len(self.entries)] if self.is_replaying else None
        return entry.found[cell.id].reason if entry and entry.found and list(entry.found) == [cell.id] else None

    def read_the_clock(self) -> None:
        """Record the time left, after work that has no entry of its own."""
        self._next([], {}, 0, lambda asked: Entry(asked, {}))

    def group(self, samples: Samples, stopped: StopReason) -> GroupSamples:
        seen = self.entries[len(self._earlier) - 1 : len(self._earlier)] + self.entries[-1:]
        conditions = Conditions.worst([entry.conditions for entry in seen])
        seconds, checking_s = (sum(getattr(one, name) for one in self.entries) for name in ("seconds", "checking_s"))
        return GroupSamples(samples, stopped, seconds, conditions, checking_s=checking_s)

    def _next(self, cells: list[Cell], samples: Samples, spare_s: float, run: Callable[[list[str]], Entry]) -> Samples:
        """Replay the next entry, or run and keep a new one, and merge it into `samples`. cells[0] is the baseline."""
        asked = [cell.id for cell in cells]
        if self.is_replaying:
            entry = self._earlier[len(self.entries)]
            if entry.asked != asked:
                raise UserError("This search cannot go on: it now chooses other candidates than it did. Start anew.")
        else:
            entry = self._run(cells, samples, spare_s, run)
            self._keep(entry)
        self.entries.append(entry)
        if entry.found is None:
            raise OutOfTimeError
        return samples | {
            id_: dataclasses.replace(new, replicates=samples[id_].replicates + new.replicates)
            for id_, new in entry.found.items()
        }

    def _run(self, cells: list[Cell], samples: Samples, spare_s: float, run: Callable[[list[str]], Entry]) -> Entry:
        asked = [cell.id for cell in cells]
        started_s, checked_s = self._testbed.now_s(), self._checker.seconds
        try:
            with self._testbed.until(self.end_s - spare_s):
                if self._lacks_a_recording and not self._checker.baseline and cells and cells[0].ok:
                    self._sets.continue_from(samples, 0)
                    despite_pauses(functools.partial(self._checker.record_again, cells[0]), self._say)
                    started_s = self._testbed.now_s()
                entry = run(asked)
        except OutOfTimeError:
            entry = Entry(asked, None)
        now_s = self._testbed.now_s()
        new = entry.found and {
            id_: dataclasses.replace(one, replicates=one.replicates[len(samples[id_].replicates) :])
            for id_, one in entry.found.items()
            if id_ in asked
        }
        return dataclasses.replace(
            entry,
            found=new,
            seconds=now_s - started_s,
            checking_s=self._checker.seconds - checked_s,
            conditions=self._monitor.conditions(),
            left_s=self.end_s - now_s if math.isfinite(self.end_s) else None,
        )


def _left_after(entries: Sequence[Entry], limit_s: float) -> float:
    return limit_s if not entries or entries[-1].left_s is None else entries[-1].left_s
