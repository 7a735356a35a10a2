"""Timing what a script does between its usual steps: starting an epoch, validating and saving."""

import contextlib
import time
from statistics import fmean, median

from runner.records.errors import CellError
from runner.records.grouping import grouped
from runner.records.samples import BetweenEpochs
from runner.worker.together.peers import Peers
from runner.workloads.script.worker.pacer import COMPILING, EPOCH_START, SKIPPED, Break, Order
from runner.workloads.script.worker.run import Run

LEAST_SHARE = 0.2  # of `measure.budget_s`, so that what comes only every few epochs shows too
FEWEST_IN_TURNS = 3  # for a replicate that does not go on
BLIND_SHARE = 0.5  # of the allowance, where nothing says that an epoch will ever end


class Epochs:
    def __init__(self, run: Run, peers: Peers, turns_ms: list[list[float]]) -> None:
        """`turns_ms` are the usual steps that have been timed, by turn."""
        self._run, self._peers = run, peers
        self._usual_ms, self._usual_steps = median(map(fmean, turns_ms)), sum(map(len, turns_ms))

    def measure(self, most_ms: float) -> BetweenEpochs | None:
        """Let the script go on, with no pause, until it has ended an epoch or two. Short ones have ended already."""
        known, steps_ms, started_s = len(self._timed()), [], time.monotonic()
        with contextlib.suppress(CellError):  # it may end
            while self._peers.exchange(self._goes_on(known, 1000 * (time.monotonic() - started_s), most_ms))[0]:
                steps_ms += self._run.take(Order(1)).steps_ms
        self._usual_ms = (self._usual_steps * self._usual_ms + sum(steps_ms)) / (self._usual_steps + len(steps_ms))
        fewest = 1 if most_ms else FEWEST_IN_TURNS
        return self._whole() if len(self._timed()) >= fewest else self._start_alone()

    def _breaks(self) -> list[Break]:
        return [one for one in self._run.pacer.breaks if set(one.held) - {COMPILING, SKIPPED}]

    def _timed(self) -> list[Break]:
        return [one for one in self._breaks() if COMPILING not in one.held]

    def _goes_on(self, known: int, spent_ms: float, most_ms: float) -> bool:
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
        breaks, share = self._breaks(), 0.0
        by_kind = grouped((tuple(what for what in one.held if what != COMPILING), one) for one in breaks)
        for alike in by_kind.values():
            times_ms = [one.elapsed_ms for one in alike if COMPILING not in one.held]
            if times_ms:
                extra_ms = median(times_ms[1:] or times_ms) - self._usual_ms  # the first may also import and cache
                share += max(0, extra_ms) / self._usual_ms / self._period(alike)
        starts = [one for one in breaks if EPOCH_START in one.held]
        steps = self._run.observer.steps_in_an_epoch
        if starts or not steps:
            steps = ((starts or breaks)[-1].step - 1) / len(starts or breaks)
        return BetweenEpochs(steps, share, sorted({what for kind in by_kind for what in kind} - {SKIPPED}))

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
