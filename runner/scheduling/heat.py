"""Replicates that are alive together and take turns."""

import contextlib
import dataclasses
import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

from runner.machine.monitor import Monitor
from runner.records import codec
from runner.records.errors import CellError
from runner.records.results import Cell
from runner.records.samples import Breakdown, CellSamples, HeatCost, Replicate
from runner.scheduling.checker import Checker
from runner.scheduling.seams import Judge, Replica, Site
from runner.scheduling.warmup import LONG_STEP_MS, Warmup, warm_up

ACCELERATOR_TURN_FACTOR = 4  # its clocks and caches take longer to recover from a switch
ONE_CORE = 1.2
SETS_WITH_LAYERS = 5  # an unlucky process can make one layer six times slower
FEWEST_ROUNDS_OF_LONG_STEPS = 2
LONGEST_STEP_WITH_LEAD_IN = 0.5  # of a turn; a longer step hardly notices cold caches, and more rounds are worth more
PHASE_ROUNDS_SHARE = 0.25


class CrowdedError(Exception):
    """A cell ran out of memory, or found the device taken, while others were alive. It may do better alone."""

    def __init__(self, cell: Cell, alive: int) -> None:
        self.cell, self.alive = cell, alive


@dataclass
class Member:
    cell: Cell
    replica: Replica
    is_first: bool
    started: dict[str, Any]
    warmup: Warmup
    usage: dict[str, Any]
    turns_ms: list[list[float]] = field(default_factory=list)
    lead_ins_ms: list[float] = field(default_factory=list)
    phases: list[list[dict[str, float]]] = field(default_factory=list)


class Heat:
    def __init__(self, site: Site, judge: Judge, template: int, shuffler: random.Random) -> None:
        self._site, self._judge, self._template, self._shuffler = site, judge, template, shuffler
        self._open = contextlib.ExitStack()
        self.members: list[Member] = []
        self.failures: dict[str, CellError] = {}
        self.start_s = self.turns_s = 0.0

    def close(self) -> None:
        self._open.close()

    def has_room(self) -> bool:
        largest_mb = max((member.usage["host_mb"] or 0 for member in self.members), default=0)
        return len(self.members) < 2 or self._site.has_room(largest_mb)

    def admit(self, cell: Cell, earlier: Replicate | None) -> None:
        started_s = self._site.now_s()
        with self._surviving(cell):
            replica, started = self._site.start(cell, self._template, cold=earlier is None)
            self._open.callback(replica.close)
            warmup = warm_up(replica, started["calls_ms"], cell.setup.measure, self._judge, earlier)
            self.members.append(Member(cell, replica, earlier is None, started, warmup, replica.ask("usage")))
            if earlier:
                self.start_s += self._site.now_s() - started_s
            elif not cell.setup.mode.compiles:  # a cold compile and a first, long warm-up are not done again
                later_calls_ms = sum(warmup.calls_ms[max(warmup.settled_at or 0, cell.setup.measure.warmup_calls) :])
                self.start_s += self._site.now_s() - started_s - later_calls_ms / 1000

    def take_turns(self, monitor: Monitor, plan: Callable[[HeatCost], int]) -> None:
        """`plan` says how many rounds are worth their cost, once the first ones have shown it."""
        if not self.members:
            return
        effort, on_accelerator = self.members[0].cell.setup.measure, self._site.on_accelerator
        turn_ms = effort.turn_ms * (ACCELERATOR_TURN_FACTOR if on_accelerator else 1)
        cycles_ms = [member.warmup.cycle_ms for member in self.members]
        # The same for all: a cell treated differently from its baseline would be measured differently.
        lead_in = min(cycles_ms) < turn_ms * (1 if on_accelerator else LONGEST_STEP_WITH_LEAD_IN)
        terms: dict[str, Any] = {"duration_ms": turn_ms if lead_in else 0, "lead_in": lead_in}
        block = max(1, int(turn_ms / max(cycles_ms)))
        fewest = FEWEST_ROUNDS_OF_LONG_STEPS if max(cycles_ms) > LONG_STEP_MS else effort.min_rounds
        fewest = max(fewest, round(effort.set_ms / max(turn_ms, (1 + lead_in) * max(cycles_ms))))
        phases_share = PHASE_ROUNDS_SHARE * any(member.started["has_phases"] for member in self.members)

        started_s = self._site.now_s()
        monitor.begin()
        # The median: a pause that cut its own set short would weigh too much in it.
        round_s = median(self._time_rounds(fewest, monitor, block=block, **terms)) * (1 + phases_share)
        rounds = (
            max(fewest, plan(HeatCost(len(cycles_ms), self.start_s, round_s, fmean(cycles_ms)))) if self.members else 0
        )
        self._time_rounds(rounds - fewest, monitor, block=block, **terms)
        monitor.end()

        # A pass of its own, because reading the clock inside a step slows the step.
        for _ in range(math.ceil(rounds * phases_share)):
            for member in self._round():
                if member.started["has_phases"]:
                    with self._surviving(member.cell):
                        member.phases.append(member.replica.ask("phases", **terms))
        self.turns_s = self._site.now_s() - started_s

    def finish(self, set_number: int, heat_number: int, checker: Checker) -> dict[str, CellSamples]:
        """What each survivor measured. A cell's first replicate is also inspected and checked, now that it is timed."""
        found = {}
        for member in list(self.members):
            with self._surviving(member.cell):
                usage = member.replica.ask("usage")
                replicate = Replicate(
                    set=set_number,
                    heat=heat_number,
                    template=self._template,
                    prepare_ms=member.started["prepare_ms"],
                    calls_ms=member.warmup.calls_ms,
                    settled_at=member.warmup.settled_at,
                    turns_ms=member.turns_ms,
                    phases_ms=[passes[0] for passes in member.phases],
                    unsynchronized_ms=[passes[1] for passes in member.phases if len(passes) > 1],
                    peak_memory_mb=usage["host_mb"],
                    peak_device_memory_mb=usage["device_mb"],
                    page_fault_share=usage["page_fault_share"],
                    breakdown=_breakdown(member, set_number),
                    lead_ins_ms=member.lead_ins_ms,
                )
                inspected = checker.inspect(member.cell, member.replica) if member.is_first else CellSamples()
                found[member.cell.id] = dataclasses.replace(inspected, replicates=[replicate])
                member.replica.close()
                self.members.remove(member)
        return found

    def _time_rounds(self, count: int, monitor: Monitor, lead_in: bool, **terms: Any) -> list[float]:
        """Returns the seconds that each took."""
        marks_s = [self._site.now_s()]
        for _ in range(count):
            for member in self._round():
                with self._surviving(member.cell):
                    steps_ms = member.replica.ask("turn", lead_in=lead_in, **terms)
                    member.lead_ins_ms += steps_ms[:lead_in]
                    member.turns_ms.append(steps_ms[lead_in:])
            monitor.after_round(len(self.members))
            marks_s.append(self._site.now_s())
        return [end - start for start, end in itertools.pairwise(marks_s)]

    def _round(self) -> list[Member]:
        if all(member.usage["cores"] < ONE_CORE for member in self.members):  # a model may start threads of its own
            self._site.share_a_core([member.replica for member in self.members])
        return self._shuffler.sample(self.members, len(self.members))

    @contextlib.contextmanager
    def _surviving(self, cell: Cell) -> Iterator[None]:
        """If this cell fails, the others go on without it."""
        try:
            yield
        except CellError as error:
            self.members = [member for member in self.members if member.cell is not cell]
            if error.status in ("oom", "busy") and self.members:
                raise CrowdedError(cell, len(self.members) + 1) from error
            self.failures[cell.id] = CellError("failed", error.reason) if error.status == "busy" else error


def _breakdown(member: Member, set_number: int) -> Breakdown | None:
    setup = member.cell.setup
    profile = setup.profile and member.is_first
    if profile or (setup.layers and set_number < SETS_WITH_LAYERS):
        return codec.decode(Breakdown, member.replica.ask("breakdown", profile=profile))
    return None
