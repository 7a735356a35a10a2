"""Timing what a script does between its usual steps: starting an epoch, validating and saving."""

import bisect
import contextlib
import math
import re
import time
from statistics import fmean, median

from runner.records.errors import CellError
from runner.records.grouping import grouped
from runner.records.samples import CHECKPOINT, EPOCH_START, LONG_WAIT, VALIDATION, BetweenEpochs
from runner.worker.together.peers import Peers
from runner.workloads.script.worker.observer import USUAL_WAITS
from runner.workloads.script.worker.pacer import COMPILING, SKIPPED, Break, Order
from runner.workloads.script.worker.run import Run

LEAST_SHARE = 0.2  # of `measure.budget_s`, so that what comes only every few epochs shows too
FEWEST_IN_TURNS = 3  # for a replicate that does not go on
BLIND_SHARE = 0.5  # of the allowance, where nothing says that an epoch will ever end
LATER_STEPS, LATER_SHARE = 8, 0.05  # the least to time after the first epoch; the share is of `measure.budget_s`
NEGLIGIBLE_SHARE = 0.05  # of the time, for a wait that has not come again
BEYOND_DRIFT = 1.4
SIGNS = {VALIDATION: re.compile(r"eval|valid|val_|no_grad|inference_mode"), CHECKPOINT: re.compile(r"save|checkpoint")}


class Epochs:
    def __init__(self, run: Run, peers: Peers, turns_ms: list[list[float]], steps_before_turns: list[int]) -> None:
        """`turns_ms` are the usual steps that have been timed, by turn."""
        self._run, self._peers, self._steps_before_turns = run, peers, steps_before_turns
        self._usual_ms, self._usual_steps = median(map(fmean, turns_ms)), sum(map(len, turns_ms))
        self._steps_in_a_turn = round(self._usual_steps / len(turns_ms))
        self._turns_ms, self._typical_ms = self._usual_ms, median(map(median, turns_ms))
        self._onward_ms: list[float] = []  # the usual steps after the turns, but for the following
        self._later_ms: list[float] = []  # the usual steps after the first epoch, if the turns began in that
        self._switched = run.observer.recorder.switched

    def measure(self, most_ms: float, awaited: dict[str, int] | None) -> BetweenEpochs | None:
        """Let the script go on, with no pause, until it has ended an epoch or two. Short ones have ended already."""
        known, started_s = len(self._timed()), time.monotonic()
        steps_ms: list[float] = []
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

        with contextlib.suppress(CellError):  # it may end
            while self._peers.exchange(goes_on())[0]:
                taken_ms = self._run.take(Order(1)).steps_ms
                (self._later_ms if self._first_turns() else steps_ms).extend(taken_ms)
        self._onward_ms = steps_ms
        self._usual_ms = (self._usual_steps * self._usual_ms + sum(steps_ms)) / (self._usual_steps + len(steps_ms))
        fewest = 1 if most_ms else FEWEST_IN_TURNS
        return self._whole() if len(self._timed()) >= fewest else self._start_alone()

    def _awaits(self, last_steps: dict[str, float]) -> bool:
        """Whether something has yet to come, and is not past the last step at which it is expected."""
        seen = {what for one in self._timed() for what in one.held}
        return any(what not in seen and self._run.observer.steps < step for what, step in last_steps.items())

    def _first_turns(self) -> int:
        """The turns in the first epoch, once it has ended. It can be unlike the others, as when it fills a cache."""
        ends = (one.step for one in self._breaks() if EPOCH_START in one.held or self._run.observer.loader is None)
        return bisect.bisect_left(self._steps_before_turns, next(ends, 0))

    def _lacks_later(self) -> bool:
        least_ms = LATER_SHARE * 1000 * self._run.setup.measure.budget_s
        return self._first_turns() > 0 and (len(self._later_ms) < LATER_STEPS or sum(self._later_ms) < least_ms)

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
        breaks, share, usual_ms, later_ms = self._breaks(), 0.0, self._usual_ms, []
        # With other weights frozen, later steps are other work than what was checked.
        if len(self._later_ms) >= LATER_STEPS and self._run.observer.recorder.switched == self._switched:
            usual_ms, length = fmean(self._later_ms), min(len(self._later_ms), self._steps_in_a_turn)
            later_ms = [
                fmean(self._later_ms[end - length : end]) for end in range(length, len(self._later_ms) + 1, length)
            ]
        by_kind = grouped((tuple(what for what in one.held if what != COMPILING), one) for one in breaks)
        for kind, alike in by_kind.items():
            times_ms = [one.elapsed_ms for one in alike if COMPILING not in one.held]
            if times_ms:
                extra_ms = median(times_ms[1:] or times_ms) - usual_ms  # the first may also import and cache
                # Work drifts with the steps around it. A wait does not, and the steps after it are slow to wake.
                is_a_wait = kind == (LONG_WAIT,) and not later_ms
                share += max(0, extra_ms) / (self._typical_ms if is_a_wait else usual_ms) / self._period(alike)
        starts = [one for one in breaks if EPOCH_START in one.held]
        steps = self._run.observer.steps_in_an_epoch
        if starts or not steps:
            steps = ((starts or breaks)[-1].step - 1) / len(starts or breaks)
        if not starts and (start := self._start_alone()):
            share += start.share
        if starts:
            share = (1 + share) * self._mean_over_start(later_ms) - 1
        held = sorted({what for kind in by_kind for what in kind} - {SKIPPED})
        first_steps = {what: next(one.step for one in breaks if what in one.held) for what in held}
        return BetweenEpochs(steps, share, held, first_steps, self._first_turns(), later_ms)

    def _mean_over_start(self, later_ms: list[float]) -> float:
        """An epoch's mean step over the timed ones at its start, if they differ by more than the machine drifts.

        That is so with data that is sorted by length. The next epoch must then begin as this one did.
        """

        def differs(step_ms: float) -> bool:
            return abs(math.log(step_ms / self._turns_ms)) > math.log(BEYOND_DRIFT)

        is_uneven = len(self._onward_ms) >= LATER_STEPS and differs(self._usual_ms) and differs(median(self._onward_ms))
        return self._usual_ms / self._turns_ms if is_uneven and later_ms and not differs(later_ms[0]) else 1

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
        return BetweenEpochs(steps, start_ms / steps / self._usual_ms, [])
