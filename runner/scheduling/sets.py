"""Measuring one set: a fresh replicate of every cell, in as few heats as fit."""

import contextlib
import dataclasses
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from runner.analysis.effort.allocation import HeatCost
from runner.machine.monitor import Monitor
from runner.processes.connection import PausedError
from runner.records import shell
from runner.records.errors import CellError, MadeRoomError, UserError
from runner.records.results import PlannedCell
from runner.records.samples import CellSamples
from runner.scheduling.checker import Checker
from runner.scheduling.explaining import explained
from runner.scheduling.heat import Heat
from runner.scheduling.patience import Patience
from runner.scheduling.starter import Starter
from runner.scheduling.testbed import Testbed

MAX_HEAT_SIZE = 16  # in a longer round, the machine drifts between a cell's turn and its baseline's
MAX_PAUSES = 5
COPIES_TO_CONVERT = 3  # of the model, for quantizing it

T = TypeVar("T")
Samples = dict[str, CellSamples]
Rounds = Callable[[HeatCost], int]


class CrowdedError(Exception):
    """A cell failed beside others and works alone, so its set must be measured again in smaller heats."""


class Sets:
    def __init__(self, testbed: Testbed, monitor: Monitor, checker: Checker, seed: int | None = None) -> None:
        self._testbed, self._monitor, self._checker = testbed, monitor, checker
        self._starter, self._shuffler = Starter(testbed), random.Random(seed)
        self._capacity = MAX_HEAT_SIZE
        self._patience: Patience | None = None
        self._fits_one_heat = False
        self._heat_numbers = itertools.count()
        self.seconds = 0.0

    def continue_from(self, samples: Samples, seconds: float) -> None:
        replicates = [one for cell in samples.values() for one in cell.replicates]
        self._heat_numbers = itertools.count(max((one.heat + 1 for one in replicates), default=0))
        self.seconds = seconds

    def measure(
        self,
        cells: Sequence[PlannedCell],
        samples: Samples,
        number: int,
        rounds: Rounds,
        say: Callable[[str], None],
        latest_s: Mapping[str, float] | None = None,
        templates: int | None = None,
    ) -> tuple[Samples, float]:
        """Measure one more set. Return all samples, and the set's seconds without one-off costs.

        The first cell that works is the baseline.
        A cell that has not been built by its time in `latest_s` is left `pending`, and the others go on without it.
        `templates` is the number that sets take turns on, if that is fewer than `measure.templates`.
        """
        template = number % (templates or cells[0].setup.measure.templates)
        self._starter.latest_s = latest_s or {}
        self._patience = self._patience or Patience(self._testbed, self._monitor, cells[0].setup.measure.budget_s)

        def attempt() -> tuple[Samples, float]:
            started_s = self._testbed.now_s()
            found = self._try(cells, samples, number, rounds, template)
            self.seconds += self._testbed.now_s() - started_s
            return found

        while True:
            with contextlib.suppress(CrowdedError):
                return despite_pauses(attempt, say, "a measurement, so it is done again")

    def _try(
        self, cells: Sequence[PlannedCell], earlier: Samples, number: int, rounds: Rounds, template: int
    ) -> tuple[Samples, float]:
        samples, waiting = dict(earlier), working(cells, earlier)
        is_routine = self._fits_one_heat and all(earlier[cell.id].replicates for cell in waiting)
        if is_routine:
            self._shuffler.shuffle(waiting)  # so that no cell is always built first
        if not number:
            self._checker.baseline = None  # the old baseline may be from an abandoned set
        self._build_ahead(waiting, earlier)
        heats, cost_s = 0, 0.0
        while waiting:
            self._monitor.before_heat()
            with self._new_heat(template) as heat:
                baseline = working(cells, samples)[0]
                if heats and self._capacity > 1 and baseline not in waiting:
                    waiting.insert(0, baseline)
                if is_routine and not heats and self._testbed.has_room(_memory_mb(waiting, earlier)):
                    heat.start_side_by_side(waiting)
                while waiting and self._has_room(heat):
                    cell = waiting.pop(0)
                    heat.admit(cell, next(reversed(samples[cell.id].replicates), None))
                heat.take_turns(rounds, earlier)
                timed = heat.collect(number, next(self._heat_numbers))
                timed = heat.with_epochs(timed, baseline.id, samples)
                for cell_id, found in heat.check(timed, self._checker).items():
                    samples[cell_id] = _merged(samples[cell_id], found)
            self._try_failures_alone(heat, cells, earlier)
            samples |= {id_: failed(samples[id_], error) for id_, error in heat.failures.items()}
            heats, cost_s = heats + 1, cost_s + heat.start_s + heat.turns_s
        self._fits_one_heat = heats == 1
        new = (cell for cell in working(cells, earlier) if cell.setup.explain and not earlier[cell.id].replicates)
        samples |= {cell.id: explained(self._testbed, cell, samples[cell.id]) for cell in new}
        return samples, cost_s

    def _build_ahead(self, cells: list[PlannedCell], earlier: Samples) -> None:
        measured = [cell for cell in cells if earlier[cell.id].replicates]
        new = [cell for cell in cells if cell not in measured]
        if (
            measured
            and new
            and self._testbed.has_room(COPIES_TO_CONVERT * len(new) * _memory_mb(measured[:1], earlier))
        ):
            self._starter.build_side_by_side(new, measured[0], 0)

    def _has_room(self, heat: Heat) -> bool:
        if not heat.has_room_on_device():
            self._capacity = len(heat.alive)
        return len(heat.alive) < self._capacity and heat.has_room_on_host()

    def _try_failures_alone(self, crowded: Heat, cells: Sequence[PlannedCell], earlier: Samples) -> None:
        """Retry alone each cell that failed beside others. If one works, shrink the heats and raise CrowdedError."""
        for cell in (cell for cell in cells if cell.id in crowded.company):
            with self._new_heat(0) as heat:
                heat.admit(cell, next(reversed(earlier[cell.id].replicates), None))
                heat.take_turns(lambda cost: 0, earlier)
                heat.collect(0, 0)
            if not heat.failures:
                self._capacity, self._fits_one_heat = crowded.company[cell.id], False
                raise CrowdedError
            crowded.failures |= heat.failures

    def _new_heat(self, template: int) -> Heat:
        assert self._patience
        return Heat(self._testbed, self._starter, self._patience, template, self._shuffler)


def despite_pauses(
    attempt: Callable[[], T], say: Callable[[str], None], during: str = "a check, so it is done again"
) -> T:
    """Call `attempt`, and retry if Ctrl-Z or a suspended machine interrupts it, or it needs another sandbox."""
    pauses = 0
    while pauses < MAX_PAUSES:
        try:
            return attempt()
        except MadeRoomError:
            continue
        except PausedError:
            pauses += 1
            say(f"The machine paused during {during}.")
    raise UserError(
        f"This machine paused {MAX_PAUSES} times in a row, as when it swaps. What was measured is kept. "
        f"When it is less busy:\n  {shell.command('resume', 'latest')}"
    )


def working(cells: Sequence[PlannedCell], samples: Samples) -> list[PlannedCell]:
    return [cell for cell in cells if samples[cell.id].status == "ok"]


def _memory_mb(cells: Sequence[PlannedCell], samples: Samples) -> float:
    return sum(samples[cell.id].replicates[0].peak_memory_mb or 0 for cell in cells)


def _merged(earlier: CellSamples, found: CellSamples) -> CellSamples:
    replicates = earlier.replicates + found.replicates
    return dataclasses.replace(earlier, replicates=replicates) if earlier.replicates else found


def failed(samples: CellSamples, error: CellError) -> CellSamples:
    status = "failed" if error.status in ("busy", "disk_full", "write_refused", "sets_variables") else error.status
    return dataclasses.replace(samples, status=status, reason=error.reason, reason_code=error.code)
