"""Several processes that act as one replicate: they take their turn together, and are paused when all have finished."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean, harmonic_mean, median
from typing import Any

from runner.processes.connection import Connection, Failure, ask_together
from runner.records.errors import CellError
from runner.records.machine import Resolved
from runner.records.protocol import PROGRESS, DevicePeaks, Started, Usage
from runner.records.samples import Facts, Ran
from runner.records.setup import Setup
from runner.records.together import Place

# The first rank answers these, but may need the others to step beside it.
TAKE_ALL_RANKS = (
    *("own_device", "check", "hand_over", "between_epochs"),
    *("breakdown", "profile_functions", "count_work", "layer_errors"),
)
PASSES_APART, STEPS_APART = 2, 3  # in each round of phases; the ranks change cores between passes


class Team:
    """A replicate of several processes. Requests without a method here, such as `environment`, go to the first."""

    noun = "instance"

    def __init__(self, members: list[Connection], resolved: list[Resolved], folder: Path) -> None:
        """`folder` is the temporary folder that the members share."""
        self._members, self._resolved, self._folder = members, resolved, folder
        self._turns: list[list[list[float]]] = []  # by round and process
        self.pid = members[0].pid

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *args: self._ask(method, [args], self._members[:1])[0]

    def begin_start(self, setup: Setup, resolved: Resolved, trace_file: str, is_alone: bool) -> Callable[[], Started]:
        self._setup = setup
        return lambda: self._start([(setup, own, trace_file) for own in self._resolved])

    def calls(self, count: int, duration_ms: float) -> list[float]:
        return self._as_one(self._ask_all("calls", count, duration_ms))

    def seek(self, place: int) -> None:
        self._ask_all("seek", place)

    def advance_to(self, step: int) -> None:
        self._ask_all("advance_to", step)

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        self._turns.append(self._ask_all("turn", duration_ms, at_least, block))
        return self._as_one(self._turns[-1])

    def ran(self, lead_in: bool) -> Ran:
        """Return the first instance's `Ran`, with the single steps of all instances pooled by round."""
        found: list[Ran] = self._ask_all("ran", lead_in)
        own = (ran.steps_ms or [turn[number][lead_in:] for turn in self._turns] for number, ran in enumerate(found))
        pooled = [[step for steps in in_a_round for step in steps] for in_a_round in zip(*own, strict=True)]
        at_once = [[sample for own in turn for sample in own[lead_in:]] for turn in self._turns]
        return dataclasses.replace(found[0], steps_ms=pooled, at_once_ms=at_once)

    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]:
        passes = zip(*self._ask_all("phases", duration_ms, lead_in), strict=True)
        return [{phase: fmean(one.get(phase, 0) for one in each) for phase in each[0]} for each in passes]

    def usage(self) -> Usage:
        found: list[Usage] = self._ask_all("usage")
        rooms = [one.device for one in found if one.device]
        return Usage(
            host_mb=_total(one.host_mb for one in found),
            device=max(rooms, key=lambda room: (room.is_nearly_full, -room.free_mb), default=None),
            cores=sum(one.cores for one in found),
            page_fault_share=found[0].page_fault_share,
            process_mb=_total(one.process_mb for one in found),
        )

    def device_peaks(self, in_a_new_step: bool = True) -> DevicePeaks:
        """Return the peaks of the fullest device: summed if the members share one, or else the largest."""
        peaks = zip(*map(dataclasses.astuple, self._ask_all("device_peaks", in_a_new_step)), strict=True)
        is_shared = len({own.device for own in self._resolved}) == 1
        return DevicePeaks(*(_total(each) if is_shared or None in each else max(each) for each in peaks))

    def facts(self) -> Facts:
        return dataclasses.replace(self._ask("facts", [()], self._members[:1])[0], processes=len(self._members))

    def close(self) -> None:
        for member in self._members:
            member.close()

    def _start(self, arguments: list[tuple[Any, ...]]) -> Started:
        """Start the first instance, which builds and saves, and then the others, which load what it saved."""
        self._join(None)
        (started,) = self._ask("start", arguments[:1], self._members[:1])
        self._ask("start", arguments[1:], self._members[1:])
        return dataclasses.replace(started, can_start_beside_others=False)

    def _join(self, port: int | None) -> None:
        places = [(self._setup, own, Place(number, port)) for number, own in enumerate(self._resolved)]
        self._ask("join", places, self._members)

    def _as_one(self, steps_ms: list[list[float]]) -> list[float]:
        """The instances' typical step. Their throughput rests on all of their steps, which `ran` gives."""
        return [harmonic_mean(at_once) for at_once in zip(*steps_ms, strict=False)]

    def _ask_all(self, method: str, *args: Any) -> list[Any]:
        return self._ask(method, [args] * len(self._members), self._members)

    def _ask(self, method: str, arguments: Sequence[tuple[Any, ...]], members: list[Connection]) -> list[Any]:
        try:
            return ask_together(method, dict(zip(members, arguments, strict=True)))
        except Failure as failure:
            errors = {self._members.index(member): error for member, error in failure.errors.items()}
            self.close()
            raise self._cause(errors) from None

    def _cause(self, errors: dict[int, CellError]) -> CellError:
        number = min(errors, key=lambda number: errors[number].code == "echo")
        error = errors[number]
        is_of_the_cell = error.status in ("skipped", "wrong") or len(self._members) == 1
        if is_of_the_cell:
            return error
        return CellError(error.status, f"{self.noun} {number}: {error.reason}", code=error.code)


class Ranks(Team):
    """A team of distributed ranks. They wait for each other, so turns go by step count, never by a rank's clock."""

    noun = "rank"

    def calls(self, count: int, duration_ms: float) -> list[float]:
        return super().calls(max(count, math.ceil(duration_ms / self._step_ms)), 0)

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        steps = self._steps_in_a_sample * (1 if self._resolved[0].device == "cpu" else block)
        self._block = block
        return super().turn(0, max(at_least, math.ceil(duration_ms / self._step_ms / steps)), block)

    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]:
        found = super().phases(0, lead_in)
        for _ in range(PASSES_APART if len(self._members) > 1 else 0):
            count = min(STEPS_APART, len(self._turns[-1][0]))
            steps_ms = self._ask_all("steps_apart", count, self._block)
            if all(steps_ms):
                self._apart_ms.append([median(own[lead_in:] or own) for own in steps_ms])
        return found

    def ran(self, lead_in: bool) -> Ran:
        found: list[Ran] = self._ask_all("ran", lead_in)
        slowest = max(found, key=lambda ran: sum(map(sum, ran.steps_ms)))
        return dataclasses.replace(slowest, apart_ms=self._apart_ms)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method in TAKE_ALL_RANKS:
            return lambda *args: self._ask_all(method, *args)[0]
        return super().__getattr__(method)

    def set_up(self, setup: Setup, resolved: Resolved) -> None:
        self._setup = setup
        self._meet()
        self._ask("set_up", [(setup, own) for own in self._resolved], self._members)

    def _meet(self) -> None:
        self._join(self._ask("open_store", [()], self._members[:1])[0])

    def _start(self, arguments: list[tuple[Any, ...]]) -> Started:
        self._meet()
        found: list[Started] = self._ask("start", arguments, self._members)
        self._steps_in_a_sample = len(found[0].calls_ms) * (found[0].steps_per_sample or 1)
        self._apart_ms: list[list[float]] = []
        calls_ms = self._as_one([one.calls_ms for one in found])
        return dataclasses.replace(found[0], calls_ms=calls_ms, can_start_beside_others=False)

    def _as_one(self, steps_ms: list[list[float]]) -> list[float]:
        """Return the slowest rank's step times. A maximum per step would count a wait twice, in two ranks' steps."""
        slowest = max(steps_ms, key=sum)
        self._step_ms = median(slowest)
        return slowest

    def _cause(self, errors: dict[int, CellError]) -> CellError:
        """Pick the error to report. After a timeout, blame the ranks that have made the least progress."""
        if all(error.status == "timeout" for error in errors.values()):
            files = {rank: self._folder / PROGRESS.format(rank) for rank in errors}
            begun = {rank: int(file.read_text() or 0) if file.exists() else 0 for rank, file in files.items()}
            behind = [rank for rank in errors if begun[rank] == min(begun.values())]
            if len(behind) > 1:
                return CellError("timeout", f"ranks {', '.join(map(str, behind))}: {errors[behind[0]].reason}")
            errors = {behind[0]: errors[behind[0]]}
        return super()._cause(errors)


def _total(sizes: Iterable[float | None]) -> float | None:
    known = list(sizes)
    return None if None in known else sum(filter(None, known))
