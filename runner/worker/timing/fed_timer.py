"""Timing steps that wait for the user's data.

A loader's workers go on while nothing is timed: during a restore, or asleep through a pause. So what they have made
ahead is thrown away before every sample. A sample is the mean of a block of steps, since their batches come in bursts.
"""

from collections import Counter
from collections.abc import Callable
from statistics import median

from runner.worker.data.feed import Feed
from runner.worker.tasks.task import DATA, Mark, Task, ignore_phase
from runner.worker.timing.clock import Clock
from runner.worker.timing.timer import NS_PER_MS, Stopwatch, Timer

FEWEST_IN_BLOCK = 8
LONGEST_WHOLE_EPOCH = 32  # batches; a longer epoch is sampled


class FedTimer(Timer):
    def __init__(self, task: Task, clock: Clock, feed: Feed) -> None:
        super().__init__(task, clock)
        self._feed, depth = feed, feed.depth
        self._steps = depth * -(-FEWEST_IN_BLOCK // depth) if depth else FEWEST_IN_BLOCK if clock.asynchronous else 1
        self._lead_in = -(-depth // task.micro_batches)  # a loader that keeps up fills its queue again meanwhile
        self._batches = (self._lead_in + self._steps) * task.micro_batches
        self._is_whole_epoch = bool(
            depth and feed.length and feed.length <= max(LONGEST_WHOLE_EPOCH, depth + self._batches)
        )
        if self._is_whole_epoch and feed.length:
            self._steps = max(1, feed.length // task.micro_batches)
        self.has_long_turns = self._steps > 1

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        return self._repeat(self._step_ms, duration_ms, at_least, self._steps)

    def phases(self, duration_ms: float, lead_in: bool, synchronized: bool = True) -> dict[str, float]:
        read = self._clock.read if synchronized else self._clock.unsynchronized
        blocks = self._repeat(lambda: self._phases_ns(read), duration_ms, 1 + lead_in, self._steps)[lead_in:]
        self._clock.read()
        return {phase: median(block[phase] for block in blocks) / self._steps / NS_PER_MS for phase in blocks[0]}

    def _step_ms(self) -> float:
        restart_ns = self._get_ready()
        start = self._clock.read()
        self._run_block(ignore_phase)
        return (self._clock.read() - start + restart_ns) / self._steps / NS_PER_MS

    def _phases_ns(self, read: Callable[[], int]) -> Counter[str]:
        restart_ns = self._get_ready()
        self._clock.read()
        stopwatch = Stopwatch(read)
        self._run_block(stopwatch.mark)
        stopwatch.totals[DATA] += restart_ns
        return stopwatch.totals

    def _get_ready(self) -> int:
        """Returns the block's share of what a change of epoch takes, if the block will not hold one."""
        feed, task = self._feed, self._task
        task.put_state_back()
        if self._is_whole_epoch or not feed.depth:
            return 0
        feed.drain(self._batches)
        for _ in range(self._lead_in):
            task.fed_step(ignore_phase)
        return feed.restart_ns * self._steps * task.micro_batches // feed.length if feed.length else 0

    def _run_block(self, mark: Mark) -> None:
        if self._is_whole_epoch:
            self._feed.restart()
        for _ in range(self._steps):
            self._task.fed_step(mark)
