"""A heat: replicates that are alive together and take turns."""

import contextlib
import dataclasses
import functools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

from runner.analysis.effort.allocation import HeatCost
from runner.processes.connection import LiveReplicate
from runner.records.errors import CellError
from runner.records.machine import arguments_of
from runner.records.protocol import DevicePeaks, Started, Usage
from runner.records.results import PlannedCell
from runner.records.samples import JIT_CALLS, Breakdown, CellSamples, ReplicateSamples
from runner.records.setup import LONG_STEP_MS
from runner.scheduling import epochs
from runner.scheduling.checker import Checker
from runner.scheduling.explaining import SETS_WITH_CEILINGS, Ceilings
from runner.scheduling.patience import Patience
from runner.scheduling.starter import Starter
from runner.scheduling.testbed import Testbed
from runner.scheduling.warmup import Warmup, may_start_cold, needs_lead_in, warm_up, warm_up_briefly

ACCELERATOR_TURN_FACTOR = 4  # its clocks and caches take longer to recover from a switch
ONE_CORE = 1.2  # a step that keeps fewer cores than this busy counts as single-threaded
SETS_WITH_LAYERS = 5  # one layer can be six times slower in one process than in the others
FEWEST_ROUNDS_OF_LONG_STEPS = 2
PHASE_ROUNDS_SHARE = 0.25
LONGER_TURNS_SHARE = 1 / 3  # in turns of one length, cold lead-ins would look like a periodic cost
MOST_STEPS_AHEAD, AHEAD_MS = 50, 300  # limits on the random extra steps before timing, where steps cannot be repeated
MOST_CROWDED_SHARE = 0.2  # of a heat's rounds, which their trimmed mean leaves out
CROWDING = ("oom", "busy")
CROWDING_ON_ACCELERATOR = (*CROWDING, "failed", "unsupported")  # GPU libraries report a lack of memory in many ways


@dataclass(eq=False)
class TimedReplicate:
    cell: PlannedCell
    replicate: LiveReplicate
    is_first: bool
    started: Started
    warmup: Warmup
    usage: Usage
    started_alone: bool
    started_in_calm: bool
    turns_ms: list[list[float]] = field(default_factory=list)
    lead_ins_ms: list[float] = field(default_factory=list)
    phases: list[list[dict[str, float]]] = field(default_factory=list)


def memory_fields(usage: Usage, peaks: DevicePeaks) -> dict[str, Any]:
    """Return the memory fields of `ReplicateSamples`."""
    return {
        "peak_memory_mb": usage.host_mb,
        "peak_process_mb": usage.process_mb,
        "peak_device_memory_mb": peaks.allocated_mb,
        "peak_device_reserved_mb": peaks.reserved_mb,
        "peak_device_total_mb": peaks.total_mb,
        "device_nearly_full": usage.device is not None and usage.device.is_nearly_full,
        "page_fault_share": usage.page_fault_share,
    }


def _is_in_a_hurry(cell: PlannedCell, started: Started, earlier: ReplicateSamples | None) -> bool:
    """Only where the first call is an ordinary step: a JIT or a compiler works in it, or in the next ones."""
    mode = cell.setup.mode
    is_plain = (mode.is_eager or mode.traits.own_kernels) and len(started.calls_ms) == 1 and not started.cannot_rewind
    step_ms = median(earlier.turns_ms[-1]) if earlier else started.calls_ms[0]
    needs_warming = started.needs_warming or cell.setup.measure.warmup_calls > JIT_CALLS
    return is_plain and not needs_warming and cell.setup.spares_steps_of(step_ms)


class Heat(contextlib.ExitStack):
    def __init__(
        self, testbed: Testbed, starter: Starter, patience: Patience, template: int, shuffler: random.Random
    ) -> None:
        super().__init__()
        self._testbed, self._starter, self._template, self._shuffler = testbed, starter, template, shuffler
        self._patience, self._monitor = patience, patience.monitor
        self._disturbed: list[int] = []  # the numbers of the timed rounds that were run again
        self._is_crowded = False
        self.alive: list[TimedReplicate] = []
        self.failures: dict[str, CellError] = {}
        self.company: dict[str, int] = {}  # by id of a cell that crowding may have failed: how many others were alive
        self.start_s = self.turns_s = 0.0
        self._place: int | None = None  # the position in the user's data at which all replicates start
        self._ahead: dict[str, tuple[LiveReplicate, Started]] = {}
        self._ceilings = self.enter_context(Ceilings(testbed, template))

    def has_room_on_device(self) -> bool:
        rooms = [one.usage.device for one in self.alive if one.usage.device]
        return not rooms or rooms[-1].fits(max(room.reserved_mb for room in rooms))

    def has_room_on_host(self) -> bool:
        return len(self.alive) < 2 or self._testbed.has_room(max(one.usage.host_mb or 0 for one in self.alive))

    def start_side_by_side(self, cells: list[PlannedCell]) -> None:
        """Start in parallel the cells that can share the cores, ahead of `admit`."""
        started_s = self._testbed.now_s()
        self._ahead = self._starter.start_side_by_side(cells, self._template)
        for replicate, _ in self._ahead.values():
            self.callback(replicate.close)
        self.start_s += self._testbed.now_s() - started_s

    def admit(self, cell: PlannedCell, earlier: ReplicateSamples | None) -> None:
        started_s, effort = self._testbed.now_s(), cell.setup.measure
        compiles = self._starter.must_compile(cell)
        with self._dropping_on_error(cell):
            ahead = self._ahead.pop(cell.id, None)
            self._monitor.begin()
            replicate, started = ahead or self._starter.start(cell, self._template, is_first=earlier is None)
            self.callback(replicate.close)
            if _is_in_a_hurry(cell, started, earlier):
                warmup = warm_up_briefly(replicate, started.calls_ms[0], earlier)
            else:
                warmup = warm_up(replicate, started.calls_ms, effort, earlier)
            if started.steps_per_sample:
                self._place = self._shuffler.randrange(2**31) if self._place is None else self._place
                if not started.cannot_rewind:
                    replicate.seek(self._place)
            usage = self._usage_unless_crowded(cell, replicate)
            alone, in_calm = not ahead, not self._monitor.lap().is_disturbed
            self.alive.append(TimedReplicate(cell, replicate, earlier is None, started, warmup, usage, alone, in_calm))
            if not compiles:  # a cold compile and a first, long warm-up are not done again
                once_ms = 0 if earlier else sum(warmup.calls_ms[max(warmup.settled_at or 0, effort.warmup_calls) :])
                self.start_s += self._testbed.now_s() - started_s - once_ms / 1000

    def take_turns(self, plan: Callable[[HeatCost], int], earlier: dict[str, CellSamples]) -> None:
        """Run the timed rounds. `plan` chooses their number from the cost of the first ones."""
        self._line_up()
        if not self.alive:
            return
        effort, on_accelerator = self.alive[0].cell.setup.measure, self._testbed.on_accelerator
        turn_ms = effort.turn_ms * (ACCELERATOR_TURN_FACTOR if on_accelerator else 1)
        cycles_ms = [one.warmup.cycle_ms * (one.started.steps_per_sample or 1) for one in self.alive]
        step_ms = fmean(one.warmup.cycle_ms for one in self.alive)
        cold = {one.cell.id for one in self.alive if may_start_cold(earlier[one.cell.id])}
        lead_in = needs_lead_in(bool(cold), min(cycles_ms), turn_ms, on_accelerator)
        duration_ms = turn_ms if lead_in else 0
        block = max(1, int(turn_ms / max(cycles_ms)))
        count = max(1, round(turn_ms / math.sqrt(min(cycles_ms) * max(cycles_ms))))
        fewest = max(effort.min_rounds, round(effort.set_ms / max(turn_ms, (1 + lead_in) * max(cycles_ms))))
        if max(cycles_ms) > LONG_STEP_MS or any((one.started.steps_per_sample or 1) > 1 for one in self.alive):
            setup, longest_ms = self.alive[0].cell.setup, max(one.warmup.cycle_ms for one in self.alive)
            is_sparing = setup.as_shipped and setup.spares_steps_of(longest_ms)  # more sets tell more than longer ones
            fewest = 1 if is_sparing else FEWEST_ROUNDS_OF_LONG_STEPS
        phases_share = PHASE_ROUNDS_SHARE if any(one.started.has_phases for one in self.alive) else 0

        for one in self.alive:
            if one.cell.setup.explain and len(earlier[one.cell.id].replicates) < SETS_WITH_CEILINGS:
                self._ceilings.add(one.cell, one.started)

        def time_steps(one: TimedReplicate) -> None:
            if self._place is None:
                more = lead_in and one.cell.id in cold and self._shuffler.random() < LONGER_TURNS_SHARE
                longer_ms = one.warmup.cycle_ms if more else 0
                steps_ms = one.replicate.turn(duration_ms + longer_ms, 1 + lead_in + more, block)
            else:  # by count, so that all cells get the same batches
                more = lead_in and random.Random(self._place + len(one.turns_ms)).random() < LONGER_TURNS_SHARE
                steps_ms = one.replicate.turn(0, count + lead_in + more, block)
            one.lead_ins_ms += steps_ms[:lead_in]
            one.turns_ms.append(steps_ms[lead_in:])

        def round_of_steps() -> None:
            self._run_round(time_steps)
            self._ceilings.take_turns(turn_ms)

        def time_phases(one: TimedReplicate) -> None:
            if one.started.has_phases:
                one.phases.append(one.replicate.phases(duration_ms, lead_in))

        def forget_phases(rounds: int) -> None:
            for one in self.alive:
                del one.phases[-rounds:]

        self._monitor.expect(max(math.ceil(one.usage.cores / ONE_CORE) for one in self.alive))
        started_s, lost_s, crowded = self._testbed.now_s(), self._patience.lost_s, self._patience.crowded_rounds
        # Use the median: otherwise a set with a long pause would get fewer rounds, and the pause too much weight.
        round_s = median(self._patience.repeat(fewest, round_of_steps, self._mark_as_disturbed))
        if self.alive and not all(one.started_in_calm for one in self.alive):  # then the warm-up's times are too long
            step_ms = min(step_ms, fmean(median(one.turns_ms[-1]) * len(one.started.calls_ms) for one in self.alive))
        cost = HeatCost(len(cycles_ms), self.start_s, round_s * (1 + phases_share), step_ms, self._monitor.is_crowded())
        rounds = max(fewest, plan(cost)) if self.alive else 0
        self._patience.repeat(rounds - fewest, round_of_steps, self._mark_as_disturbed)
        self._is_crowded = self._patience.crowded_rounds - crowded > MOST_CROWDED_SHARE * rounds
        # A pass of its own, because reading the clock inside a step slows the step.
        self._patience.repeat(math.ceil(rounds * phases_share), lambda: self._run_round(time_phases), forget_phases)
        self.turns_s = self._testbed.now_s() - started_s - (self._patience.lost_s - lost_s)

    def collect(self, set_number: int, heat_number: int) -> dict[str, CellSamples]:
        """Return each replicate's samples, by cell id."""
        found = {}
        for one in list(self.alive):
            with self._dropping_on_error(one.cell):
                found[one.cell.id] = self._samples_of(one, set_number, heat_number)
        return found

    def with_epochs(
        self, timed: dict[str, CellSamples], baseline: str, earlier: dict[str, CellSamples]
    ) -> dict[str, CellSamples]:
        """Add what replicates spend between epochs. This comes last, since it may take a script to its end."""
        found = dict(timed)
        its_flags = [arguments_of(one.cell.setup) for one in self.alive if one.cell.id == baseline]
        for one in sorted(self.alive, key=lambda one: one.cell.id != baseline):
            if not one.started.cannot_rewind:
                continue
            of_the_baseline = [*earlier[baseline].replicates]
            if one.cell.id != baseline and baseline in found:
                of_the_baseline += found[baseline].replicates
            looks_by_itself = one.cell.id == baseline or one.started.may_wait_again
            most_ms = epochs.allowance_ms(one.cell, earlier[one.cell.id], looks_by_itself, of_the_baseline)
            has_its_flags = arguments_of(one.cell.setup) in its_flags
            awaited = epochs.awaited(earlier[one.cell.id].replicates, of_the_baseline, has_its_flags)
            samples = found.pop(one.cell.id)
            with self._dropping_on_error(one.cell):
                between, _ = self._patience.in_calm(functools.partial(one.replicate.between_epochs, most_ms, awaited))
                replicate = dataclasses.replace(samples.replicates[0], between_epochs=between)
                if between and between.held:
                    peaks = one.replicate.device_peaks(False) if self._testbed.on_accelerator else DevicePeaks()
                    replicate = dataclasses.replace(replicate, **memory_fields(one.replicate.usage(), peaks))
                found[one.cell.id] = dataclasses.replace(samples, replicates=[replicate])
        return found

    def check(self, timed: dict[str, CellSamples], checker: Checker) -> dict[str, CellSamples]:
        """Check each cell's first replicate, and return the samples with the results added."""
        found = dict(timed)
        for one in [one for one in self.alive if one.is_first]:
            samples = found.pop(one.cell.id)
            with self._dropping_on_error(one.cell, may_be_crowded=False), contextlib.closing(one.replicate):
                device_mb = samples.replicates[0].peak_device_memory_mb or 0
                checked = checker.check(one.cell, one.replicate if one in self.alive else None, device_mb, self.close)
                found[one.cell.id] = checker.with_verdict(one.cell, samples, checked)
        return found

    def close(self) -> None:
        self.alive = []
        super().close()

    def _line_up(self) -> None:
        """Bring the replicates that cannot rewind to one step, past every warm-up, so that a round has the same steps.

        That step is random, or every set would miss the same costs, such as logging in every tenth step.
        """
        one_way = [one for one in self.alive if one.started.cannot_rewind]
        if not one_way:
            return
        started_s, step_ms = self._testbed.now_s(), max(one.warmup.cycle_ms for one in one_way)
        ahead = self._shuffler.randint(0, min(MOST_STEPS_AHEAD, int(AHEAD_MS / step_ms)))
        step = max(len(one.warmup.calls_ms) for one in one_way) + ahead
        for one in one_way:
            with self._dropping_on_error(one.cell):
                one.replicate.advance_to(step)
        self.start_s += self._testbed.now_s() - started_s

    def _samples_of(self, one: TimedReplicate, set_number: int, heat_number: int) -> CellSamples:
        usage, setup = self._usage_unless_crowded(one.cell, one.replicate), one.cell.setup
        peaks = one.replicate.device_peaks() if self._testbed.on_accelerator else DevicePeaks()
        wants_breakdown = (setup.layers and set_number < SETS_WITH_LAYERS) or (
            one.is_first and (setup.layers or setup.profile)
        )
        breakdown, is_crowded = None, False
        if wants_breakdown:
            breakdown, is_crowded = self._patience.in_calm(lambda: one.replicate.breakdown(one.is_first))
        if breakdown and is_crowded:  # the modules with several threads would all look slow
            breakdown = Breakdown(held=breakdown.held)
        samples = ReplicateSamples(
            set=set_number,
            heat=heat_number,
            template=self._template,
            prepare_ms=one.started.prepare_ms,
            calls_ms=one.warmup.calls_ms,
            settled_at=one.warmup.settled_at,
            calls_needed=one.warmup.calls_needed,
            turns_ms=one.turns_ms,
            phases_ms=[passes[0] for passes in one.phases],
            unsynchronized_ms=[passes[1] for passes in one.phases if len(passes) > 1],
            breakdown=breakdown,
            lead_ins_ms=one.lead_ins_ms,
            ran=one.replicate.ran(bool(one.lead_ins_ms)),
            started_alone=one.started_alone,
            started_in_calm=one.started_in_calm,
            disturbed=list(self._disturbed),
            crowded=self._is_crowded or is_crowded,
            ceiling=self._ceilings.of(one.cell),
            **memory_fields(usage, peaks),
        )
        if not one.is_first:
            return CellSamples(replicates=[samples])
        return CellSamples(replicates=[samples], environment=one.replicate.environment(), facts=one.replicate.facts())

    def _usage_unless_crowded(self, cell: PlannedCell, replicate: LiveReplicate) -> Usage:
        usage = replicate.usage()
        if usage.device and usage.device.is_nearly_full and any(one.cell is not cell for one in self.alive):
            replicate.close()
            self._starter.forget(cell)
            raise CellError("oom", "the device was nearly full")
        return usage

    def _run_round(self, take_turn: Callable[[TimedReplicate], None]) -> None:
        """Give each replicate a turn, in a new random order."""
        if all(one.usage.cores < ONE_CORE for one in self.alive):  # a model may start threads of its own
            self._testbed.share_a_core([*(one.replicate for one in self.alive), *self._ceilings.replicates])
        for one in self._shuffler.sample(self.alive, len(self.alive)):
            with self._dropping_on_error(one.cell):
                take_turn(one)
        self._monitor.after_round()

    def _mark_as_disturbed(self, rounds: int) -> None:
        """The last rounds are kept all the same, since a periodic cost is found by the numbers of its calls."""
        taken = max((len(one.turns_ms) for one in self.alive), default=0)
        self._disturbed += range(taken - rounds, taken)
        self._ceilings.forget_last(rounds)

    @contextlib.contextmanager
    def _dropping_on_error(self, cell: PlannedCell, may_be_crowded: bool = True) -> Iterator[None]:
        """On a CellError, record the failure and drop the cell, so that the others go on without it."""
        try:
            yield
        except CellError as error:
            self.alive = [one for one in self.alive if one.cell is not cell]
            self.failures[cell.id] = error
            crowding = CROWDING_ON_ACCELERATOR if self._testbed.on_accelerator else CROWDING
            if may_be_crowded and self.alive and error.status in crowding:
                self.company[cell.id] = len(self.alive)
