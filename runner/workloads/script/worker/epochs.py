"""Timing what a script does between its usual steps: starting an epoch, validating and saving."""

import contextlib
import dataclasses
import math
import re
import time
from statistics import fmean, median

from runner.records.errors import CellError
from runner.records.samples import CHECKPOINT, EPOCH_START, LONG_WAIT, VALIDATION, BetweenEpochs
from runner.worker.together.peers import Peers
from runner.workloads.script.worker.later_steps import LaterSteps
from runner.workloads.script.worker.observer import USUAL_WAITS
from runner.workloads.script.worker.pacer import Order
from runner.workloads.script.worker.pauses import Pauses, mean_gap
from runner.workloads.script.worker.run import Run

LEAST_SHARE = 0.2  # of `measure.budget_s`, so that what comes only every few epochs shows too
FEWEST_IN_TURNS = 3  # for a replicate that does not go on
BLIND_SHARE = 0.5  # of the allowance, where nothing says that an epoch will ever end
LATER_SHARE = 0.05  # of `measure.budget_s`: the least to time after the first epoch
STRETCH_MS = 50  # between two looks at what has come; a short step is slow after each
NEGLIGIBLE_SHARE = 0.05  # of the time, for a wait that has not come again
SIGNS = {VALIDATION: re.compile(r"eval|valid|val_|no_grad|inference_mode"), CHECKPOINT: re.compile(r"save|checkpoint")}


class Epochs:
    def __init__(self, run: Run, peers: Peers, turns: list[dict[int, float]], awaited: dict[str, int] | None) -> None:
        """`turns` have the times of their usual steps, by number."""
        self._run, self._peers, self._awaited = run, peers, awaited
        self._in_turns = {number: ms for turn in turns for number, ms in turn.items()}
        self._usual_ms = median(fmean(turn.values()) for turn in turns)
        self._onward: dict[int, float] = {}
        self._switched = run.observer.recorder.switched

    def measure(self, most_ms: float) -> BetweenEpochs | None:
        """Let the script go on, with no pause, until it has ended an epoch or two. Short ones have ended already."""
        known, started_s = len(self._pauses().timed), time.monotonic()
        last_steps = {what: 2.0 * step for what, step in (self._awaited or {}).items()}
        if self._awaited is None:
            last_steps = {what: math.inf for what, signs in SIGNS.items() if signs.search(self._run.text)}
        seen = self._run.observer
        if seen.may_wait_again and (start_in_steps := seen.loader_start_ms / self._usual_ms) > USUAL_WAITS:
            last_steps.setdefault(LONG_WAIT, start_in_steps / NEGLIGIBLE_SHARE)

        def goes_on() -> bool:
            spent_ms = 1000 * (time.monotonic() - started_s)
            pauses = self._pauses()
            is_waiting = spent_ms < most_ms and self._awaits(pauses, last_steps)
            is_unfinished = bool(most_ms) and (pauses.is_in_doubt or self._lacks_later(pauses))
            return is_waiting or is_unfinished or self._awaits_an_end(pauses, known, spent_ms, most_ms)

        at_a_time = max(1, int(STRETCH_MS / self._usual_ms))
        with contextlib.suppress(CellError):  # it may end
            while count := self._peers.exchange(at_a_time if goes_on() else 0)[0]:
                self._take(Order(count))
        fewest = 1 if most_ms else FEWEST_IN_TURNS
        pauses = self._pauses()
        return self._whole(pauses) if len(pauses.timed) >= fewest else self._start_alone()

    def _awaits(self, pauses: Pauses, last_steps: dict[str, float]) -> bool:
        """Whether something has yet to come, and is not past the last step at which it is expected."""
        seen = {what for one in pauses.timed for what in one.held}
        return any(what not in seen and self._run.observer.steps < step for what, step in last_steps.items())

    def _take(self, order: Order) -> None:
        try:
            self._run.take(order)
        finally:  # if the script ends, its last steps count too
            self._onward |= order.by_number

    def _later(self, pauses: Pauses) -> LaterSteps | None:
        """None until an epoch has ended. Nor if other weights are frozen now, which is other work than was checked."""
        ends = [one.step for one in pauses.all if EPOCH_START in one.held or self._run.observer.loader is None]
        if not ends or self._run.observer.recorder.switched != self._switched:
            return None
        return LaterSteps(self._in_turns, self._onward, ends[0], max(1, round(mean_gap(ends))))

    def _lacks_later(self, pauses: Pauses) -> bool:
        later = self._later(pauses)
        return bool(later and not later.are_enough(LATER_SHARE * 1000 * self._run.setup.measure.budget_s))

    def _pauses(self) -> Pauses:
        return Pauses(self._run.pacer.breaks, self._run.observer.steps, self._awaited or {})

    def _awaits_an_end(self, pauses: Pauses, known: int, spent_ms: float, most_ms: float) -> bool:
        last = pauses.all[-1].step if pauses.all else 0
        gap = last / len(pauses.all) if pauses.all else self._run.observer.steps_in_an_epoch
        if gap is None:
            return spent_ms < BLIND_SHARE * most_ms
        since = self._run.observer.steps - last
        next_ms = spent_ms + max(0, gap - since) * self._usual_ms
        if len(pauses.timed) > known:
            most_ms = LEAST_SHARE * 1000 * self._run.setup.measure.budget_s
        elif since > 2 * gap:  # they have stopped coming
            most_ms *= BLIND_SHARE
        return next_ms < most_ms

    def _whole(self, pauses: Pauses) -> BetweenEpochs:
        share, later = 0.0, self._later(pauses) if self._onward else None
        usual_ms = later.mean_ms() if later else fmean((self._in_turns | self._onward).values())
        for kind, extra_ms in pauses.extra_ms(usual_ms).items():
            # Work drifts with the steps around it. A wait does not, so it is held against those of the turns.
            is_a_wait = kind == {LONG_WAIT} and not later
            share += extra_ms / (fmean(self._in_turns.values()) if is_a_wait else usual_ms)
        steps = self._run.observer.steps_in_an_epoch
        if pauses.starts or not steps:
            steps = mean_gap([one.step for one in pauses.starts or pauses.all])
        if not pauses.starts and (start := self._start_alone()):
            share += start.share
        known_at = pauses.known_at()
        found = BetweenEpochs(steps, share, list(known_at), known_at, self._run.observer.steps)
        if not later:
            return found
        return dataclasses.replace(found, usual_ms=usual_ms, later=later.over_the_first(), by_place=later.by_place())

    def _start_alone(self) -> BetweenEpochs | None:
        """Where no epoch has ended, its start is known from the first: workers that do not persist start anew."""
        seen = self._run.observer
        steps, loader = seen.steps_in_an_epoch, seen.loader
        if not steps or loader is None:
            return None
        start_ms = seen.loader_start_ms if loader.num_workers and not loader.persistent_workers else 0
        return BetweenEpochs(steps, start_ms / steps / self._usual_ms, [], steps_taken=seen.steps)
