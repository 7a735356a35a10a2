"""Timing steps on the user's data.

A loader's workers go on while nothing is timed: during a restore, or asleep through a pause. So what they have made
ahead is thrown away before every sample. A sample is the mean of a block of steps where batches come in bursts, or
differ in size.
"""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Callable
from statistics import fmean

from runner.records.samples import DATA, JIT_CALLS, Ran
from runner.worker.data import counting
from runner.worker.data.feed import STRATA, Loading
from runner.worker.data.source import Batch
from runner.worker.data.user_data import UserData, shared_file
from runner.worker.tasks.task import Mark, Task, ignore_phase
from runner.worker.timing.clock import Clock
from runner.worker.timing.timer import NS_PER_MS, Stopwatch, Timer, compilations, typical_phases
from runner.worker.together.peers import Peers

LONGEST_WHOLE_EPOCH = 32  # batches; a longer epoch is sampled
STRATA_OF_LONG_STEPS = 2  # a batch from the smaller half, and one from the larger


class FedTimer(Timer):
    def __init__(self, task: Task, clock: Clock, data: UserData, peers: Peers | None = None) -> None:
        super().__init__(task, clock, peers)
        feed = self._feed = task.feed
        self._survey, self._waits, depth = data.survey, feed.loader is not None, feed.depth
        self._overlaps = clock.asynchronous and (self._waits or task.trains)  # the host does not wait for each step
        if depth:
            self._steps = depth * math.ceil(STRATA / depth)
        elif data.survey.varies:
            self._steps = feed.strata
        else:
            self._steps = STRATA if self._overlaps else 1
        self._lead_in = math.ceil(depth / task.micro_batches)  # a loader that keeps up fills its queue again meanwhile
        self._batches = (self._lead_in + self._steps + self._overlaps) * task.micro_batches
        self._is_whole_epoch = bool(
            depth and feed.length and feed.length <= max(LONGEST_WHOLE_EPOCH, depth + self._batches)
        )
        if self._is_whole_epoch and feed.length:
            self._steps = max(1, feed.length // task.micro_batches)
        self.steps_per_sample = self._steps
        self._counts: list[tuple[int | None, int | None, int]] = []  # rows, tokens and elements of each timed batch
        self._spares_steps = False

    def first_calls(self) -> list[float]:
        calls_ms = super().first_calls()
        if self._survey.varies and not self._feed.depth and self._has_long_steps(calls_ms[0]):
            self._spares_steps = True
            self.steps_per_sample = self._steps = self._feed.strata = min(self._feed.strata, STRATA_OF_LONG_STEPS)
        return calls_ms

    def seek(self, place: int) -> None:
        task, found, mode = self._task, self._survey, self._task.setup.mode
        # What these do for a new size is little beside a long step.
        may_skip = self._spares_steps and (mode.is_eager or mode.traits.own_kernels) and not compilations()
        others = range(1, 1 + len(found.checked) if found.varies and not may_skip else 1)
        with task.running():
            for number in [*others] * (JIT_CALLS if task.setup.mode.torchscript else 1):
                task.restore()
                task.put_state_back()
                self._starting_ms.append(self._timed(task.bind(task.draw(number))) / NS_PER_MS)
        self._feed.seek(place)
        for _ in range(self.peers.rank):  # ranks have batches of different sizes at once, and wait for the largest
            self._feed.take()

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        self._turns.append([])
        return self._repeat(self._step_ms, duration_ms, at_least, self._steps)

    def ran(self, lead_in: bool) -> Ran:
        columns = zip(*self._counts, strict=True)
        rows, tokens, elements = (None if None in one else fmean(one) * self._task.micro_batches for one in columns)
        ran = super().ran(lead_in)
        return dataclasses.replace(ran, rows=rows, tokens=tokens, elements=elements, in_blocks=self._steps > 1)

    def phases(self, duration_ms: float, lead_in: bool, synchronized: bool = True) -> dict[str, float]:
        read = self._clock.read if synchronized else self._clock.unsynchronized
        blocks = self._repeat(lambda: self._phases_ns(read), duration_ms, 1 + lead_in, self._steps)[lead_in:]
        self._clock.read()
        return {phase: ns / self._steps / NS_PER_MS for phase, ns in typical_phases(blocks).items()}

    def _has_long_steps(self, first_ms: float) -> bool:
        """A search's first replicate decides that for all, since they must get the same batches."""
        setup = self._task.setup
        if setup.new_tokens or not setup.as_shipped:
            return bool(setup.new_tokens)
        decided = shared_file("has long steps", setup.program)
        if not decided.exists():
            if setup.processes > 1:  # they might not agree
                return False
            is_long = setup.spares_steps_of(first_ms) and setup.spares_steps_of(self.calls(1, 0)[0])
            decided.write_text(json.dumps(is_long))
        return json.loads(decided.read_text())

    def _step_ms(self) -> float:
        restart_ns = self._get_ready()
        self.peers.line_up()
        if self._overlaps:
            total_ns, singles_ns = self._steps_ns(self._steps), [self._steps_ns(1)]
        else:
            singles_ns = [self._steps_ns(1) for _ in range(self._steps)]
            total_ns = sum(singles_ns)
        self._turns[-1].append([elapsed / NS_PER_MS for elapsed in singles_ns])
        return (total_ns + restart_ns) / self._steps / NS_PER_MS

    def _steps_ns(self, count: int) -> int:
        task, compiled = self._task, compilations()
        task.put_state_back()
        fetch, fetched = self._fetching(count)

        def run(fetch: Callable[[], Batch]) -> None:
            for _ in range(count):
                task.fed_step(fetch, ignore_phase)

        elapsed = self._timed(lambda: run(fetch))
        if compilations() != compiled:
            self._starting_ms.append(elapsed / NS_PER_MS)
            elapsed = self._timed(lambda: run(iter(fetched).__next__))
        for batch in fetched:
            mask = counting.token_mask(batch)
            rows = counting.extents(batch).get(self._survey.rows_at or "")
            self._counts.append((rows, None if mask is None else int(mask.sum()), counting.elements(batch)))
        return elapsed

    def _fetching(self, steps: int) -> tuple[Callable[[], Batch], list[Batch]]:
        """Return a function that fetches the batches for `steps` steps, and a list that holds them afterwards."""
        fetched = [] if self._waits else [self._task.fetch() for _ in range(steps * self._task.micro_batches)]

        def fetch() -> Batch:
            fetched.append(self._task.fetch())
            return fetched[-1]

        return fetch if self._waits else iter(fetched).__next__, fetched

    def _phases_ns(self, read: Callable[[], int]) -> Counter[str]:
        restart_ns = self._get_ready()
        self._task.put_state_back()
        fetch = self._task.fetch if self._waits else self._fetching(self._steps)[0]
        self._clock.read()
        stopwatch = Stopwatch(read)
        mark: Mark = stopwatch.mark
        for _ in range(self._steps):
            self._task.fed_step(fetch, mark)
        stopwatch.totals[DATA] += restart_ns
        return stopwatch.totals if self._waits else Counter({k: v for k, v in stopwatch.totals.items() if k != DATA})

    def _get_ready(self) -> int:
        """Restart or drain the loader before a block of steps.

        Returns the block's share of the nanoseconds that a change of epoch takes, if the block will not hold one.
        """
        feed, task = self._feed, self._task
        if self._is_whole_epoch:
            feed.restart()
            return feed.restart_ns
        if not (feed.depth and isinstance(feed, Loading)):
            return 0
        feed.drain(self._batches)
        for _ in range(self._lead_in):
            task.put_state_back()
            task.fed_step(task.fetch, ignore_phase)
        start_ns = feed.restart_ns + feed.first_wait_ns
        return start_ns * self._steps * task.micro_batches // feed.length if feed.length else 0
