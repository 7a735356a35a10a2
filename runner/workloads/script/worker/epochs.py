"""Timing what a script does between its usual steps: starting an epoch, validating and saving."""

import contextlib
import dataclasses
import math
import re
import time
from statistics import fmean, median

from runner.records.errors import CellError
from runner.records.grouping import grouped
from runner.records.samples import CHECKPOINT, EPOCH_START, LONG_WAIT, VALIDATION, BetweenEpochs
from runner.worker.together.peers import Peers
from runner.workloads.script.worker.later_steps import LaterSteps
from runner.workloads.script.worker.observer import USUAL_WAITS
from runner.workloads.script.worker.pacer import COMPILING, SKIPPED, Break, Order
from runner.workloads.script.worker.run import Run

LEAST_SHARE = 0.2  # of `measure.budget_s`, so that what comes only every few epochs shows too
FEWEST_IN_TURNS = 3  # for a replicate that does not go on
BLIND_SHARE = 0.5  # of the allowance, where nothing says that an epoch will ever end
LATER_SHARE = 0.05  # of `measure.budget_s`: the least to time after the first epoch
STRETCH_MS = 50  # between two looks at what has come; a short step is slow after each
FAR_LONGER = 2  # than the shortest pause of its kind
NEGLIGIBLE_SHARE = 0.05  # of the time, for a wait that has not come again
SIGNS = {VALIDATION: re.compile(r"eval|valid|val_|no_grad|inference_mode"), CHECKPOINT: re.compile(r"save|checkpoint")}


class Epochs:
    def __init__(self, run: Run, peers: Peers, turns: list[dict[int, float]]) -> None:
        """`turns` have the times of their usual steps, by number."""
        self._run, self._peers = run, peers
        self._in_turns = {number: ms for turn in turns for number, ms in turn.items()}
        self._usual_ms = median(fmean(turn.values()) for turn in turns)
        self._onward: dict[int, float] = {}
        self._switched = run.observer.recorder.switched

    def measure(self, most_ms: float, awaited: dict[str, int] | None) -> BetweenEpochs | None:
        """Let the script go on, with no pause, until it has ended an epoch or two. Short ones have ended already."""
        known, started_s = len(self._timed()), time.monotonic()
        last_steps = {what: 2.0 * step for what, step in (awaited or {}).items()}
        if awaited is None:
            last_steps = {what: math.inf for what, signs in SIGNS.items() if signs.search(self._run.text)}
        seen = self._run.observer
        if seen.may_wait_again and (start_in_steps := seen.loader_start_ms / self._usual_ms) > USUAL_WAITS:
            last_steps.setdefault(LONG_WAIT, start_in_steps / NEGLIGIBLE_SHARE)

        def goes_on() -> bool:
            spent_ms = 1000 * (time.monotonic() - started_s)
            is_waiting = spent_ms < most_ms and self._awaits(last_steps)
            return is_waiting or self._awaits_an_end(known, spent_ms, most_ms) or bool(most_ms and self._lacks_later())

        at_a_time = max(1, int(STRETCH_MS / self._usual_ms))
        with contextlib.suppress(CellError):  # it may end
            while count := self._peers.exchange(at_a_time if goes_on() else 0)[0]:
                self._take(Order(count))
        fewest = 1 if most_ms else FEWEST_IN_TURNS
        return self._whole() if len(self._timed()) >= fewest else self._start_alone()

    def _awaits(self, last_steps: dict[str, float]) -> bool:
        """Whether something has yet to come, and is not past the last step at which it is expected."""
        seen = {what for one in self._timed() for what in one.held}
        return any(what not in seen and self._run.observer.steps < step for what, step in last_steps.items())

    def _take(self, order: Order) -> None:
        try:
            self._run.take(order)
        finally:  # if the script ends, its last steps count too
            self._onward |= order.by_number

    def _later(self) -> LaterSteps | None:
        """None until an epoch has ended. Nor if other weights are frozen now, which is other work than was checked."""
        ends = [one.step for one in self._breaks() if EPOCH_START in one.held or self._run.observer.loader is None]
        if not ends or self._run.observer.recorder.switched != self._switched:
            return None
        return LaterSteps(self._in_turns, self._onward, ends[0], max(1, round((ends[-1] - 1) / len(ends))))

    def _lacks_later(self) -> bool:
        later = self._later()
        return bool(later and not later.are_enough(LATER_SHARE * 1000 * self._run.setup.measure.budget_s))

    def _breaks(self) -> list[Break]:
        return [one for one in self._run.pacer.breaks if set(one.held) - {COMPILING, SKIPPED}]

    def _timed(self) -> list[Break]:
        return [one for one in self._breaks() if COMPILING not in one.held]

    def _awaits_an_end(self, known: int, spent_ms: float, most_ms: float) -> bool:
        breaks, timed = self._breaks(), self._timed()
        gap = breaks[-1].step / len(breaks) if breaks else self._run.observer.steps_in_an_epoch
        if gap is None:
            return spent_ms < BLIND_SHARE * most_ms
        since = self._run.observer.steps - (breaks[-1].step if breaks else 0)
        next_ms = spent_ms + max(0, gap - since) * self._usual_ms
        if len(timed) > known:
            most_ms = LEAST_SHARE * 1000 * self._run.setup.measure.budget_s
        elif since > 2 * gap:  # they have stopped coming
            most_ms *= BLIND_SHARE
        return next_ms < most_ms

    def _whole(self) -> BetweenEpochs:
        breaks, share, later = self._breaks(), 0.0, self._later() if self._onward else None
        usual_ms = later.mean_ms() if later else fmean((self._in_turns | self._onward).values())
        by_kind = grouped((tuple(what for what in one.held if what != COMPILING), one) for one in breaks)
        for kind, alike in by_kind.items():
            # Work drifts with the steps around it. A wait does not, so it is held against those of the turns.
            is_a_wait = kind == (LONG_WAIT,) and not later
            share += self._extra_ms(alike, usual_ms) / (fmean(self._in_turns.values()) if is_a_wait else usual_ms)
        starts = [one for one in breaks if EPOCH_START in one.held]
        steps = self._run.observer.steps_in_an_epoch
        if starts or not steps:
            steps = ((starts or breaks)[-1].step - 1) / len(starts or breaks)
        if not starts and (start := self._start_alone()):
            share += start.share
        held = sorted({what for kind in by_kind for what in kind} - {SKIPPED})
        first_steps = {what: next(one.step for one in breaks if what in one.held) for what in held}
        found = BetweenEpochs(steps, share, held, first_steps, self._run.observer.steps)
        return dataclasses.replace(found, usual_ms=usual_ms, later=later.over_the_first()) if later else found

    def _extra_ms(self, alike: list[Break], usual_ms: float) -> float:
        """What pauses of one kind add to each step. Some may be far longer, as a full validation among quick ones."""
        timed = [one for one in alike if COMPILING not in one.held]
        timed = timed[1:] or timed  # the first may also import and cache
        if not timed:
            return 0
        longest_short_ms = FAR_LONGER * min(one.elapsed_ms for one in timed)
        short_ms = fmean(one.elapsed_ms for one in timed if one.elapsed_ms <= longest_short_ms)
        extra_ms = (short_ms - usual_ms) / self._period(alike)  # below 0 if an epoch's first batch is a small one
        if long := [one for one in timed if one.elapsed_ms > longest_short_ms]:
            extra_ms += (fmean(one.elapsed_ms for one in long) - short_ms) / self._period(long)
        return extra_ms

    def _period(self, alike: list[Break]) -> float:
        """The steps from one to the next. If the next is overdue, as after a script's only save, they are rarer."""
        last = alike[-1].step - 1
        return max(last, self._run.observer.steps - last / len(alike)) / len(alike)

    def _start_alone(self) -> BetweenEpochs | None:
        """Where no epoch has ended, its start is known from the first: workers that do not persist start anew."""
        seen = self._run.observer
        steps, loader = seen.steps_in_an_epoch, seen.loader
        if not steps or loader is None:
            return None
        start_ms = seen.loader_start_ms if loader.num_workers and not loader.persistent_workers else 0
        return BetweenEpochs(steps, start_ms / steps / self._usual_ms, [], steps_taken=seen.steps)
