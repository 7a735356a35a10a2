"""The timing loops. Times are in milliseconds, and all restoring happens off the clock."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import TypeVar

from runner.records.samples import Ran
from runner.worker import error_kinds
from runner.worker.tasks.task import STEPS_BETWEEN_RESTORES, Task, ignore_phase
from runner.worker.timing.clock import Clock
from runner.worker.together.peers import Peers

T = TypeVar("T")
NS_PER_MS = 1e6


def compilations() -> int:
    """A number that rises whenever torch.compile goes to work."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return dynamo.counters["frames"]["total"] + dynamo.counters["stats"]["unique_graphs"] if dynamo else 0


def typical_phases(samples: Sequence[Mapping[str, int]]) -> dict[str, float]:
    """The median of each phase. One that only some samples have is spread over all of them."""
    names = dict.fromkeys(name for sample in sorted(samples, key=len, reverse=True) for name in sample)
    found = {name: [sample[name] for sample in samples if name in sample] for name in names}
    return {name: median(times) * len(times) / len(samples) for name, times in found.items()}


class Stopwatch:
    """Adds the time since the last mark to a phase. Its own bookkeeping is left out."""

    def __init__(self, read: Callable[[], int]) -> None:
        self.totals: Counter[str] = Counter()
        self._read = read
        self.restart()

    def restart(self) -> None:
        self._start = self._read()

    def mark(self, phase: str) -> None:
        end = self._read()
        self.totals[phase] += end - self._start
        self._start = self._read()


class Timer:
    steps_per_sample: int | None = None

    def __init__(self, task: Task, clock: Clock, peers: Peers | None = None) -> None:
        self._task, self._clock, self.peers = task, clock, peers or Peers()
        self._turns: list[list[list[float]]] = []  # the single steps of each sample, if samples are means
        self._starting_ms: list[float] = []

    def seek(self, place: int) -> None:
        """Do nothing: without the user's data, every replicate has the same inputs at any place."""

    def first_calls(self) -> list[float]:
        """Time one call for each batch size, and check that each result is finite."""
        task, calls_ms = self._task, []
        with task.running():
            for _ in task.batches:
                task.restore()
                batch, _ = task.next_step()
                start = self._clock.read()
                task.step(batch, ignore_phase)
                calls_ms.append((self._clock.read() - start) / NS_PER_MS)
            task.restore()
        return calls_ms

    def calls(self, count: int, duration_ms: float) -> list[float]:
        """Time single calls: at least `count` of them, and for at least `duration_ms`."""
        cycles = self._repeat(self._each_step, duration_ms, at_least=-(-count // len(self._task.batches)))
        return [elapsed / NS_PER_MS for cycle in cycles for elapsed in cycle]

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        """Step times. Where batch sizes vary, each is the mean over one whole cycle of them."""
        steps = len(self._task.batches)
        if self._clock.asynchronous and self._task.trains and not (self._task.mutates_inputs or self._task.put_back):
            block = min(block, self._cycles_between_restores())
            samples = self._repeat(
                lambda: self._without_compiling(lambda: [self._block(block), *self._each_step()]),
                duration_ms,
                at_least,
                block + 1,
            )
            self._turns.append([[elapsed / NS_PER_MS for elapsed in singles] for _, *singles in samples])
            return [total / (block * steps * NS_PER_MS) for total, *_ in samples]
        cycles = self._repeat(lambda: self._without_compiling(self._each_step), duration_ms, at_least)
        if steps > 1:
            self._turns.append([[elapsed / NS_PER_MS for elapsed in cycle] for cycle in cycles])
        return [sum(cycle) / (steps * NS_PER_MS) for cycle in cycles]

    def unrecorded_turn(self, at_least: int, block: int) -> list[float]:
        recorded = len(self._turns)
        steps_ms = self.turn(0, at_least, block)
        del self._turns[recorded:]
        return steps_ms

    def ran(self, lead_in: bool) -> Ran:
        singles = [[step for sample in turn[lead_in:] for step in sample] for turn in self._turns]
        return Ran(singles, self._starting_ms, in_blocks=bool(singles))

    def phases(self, duration_ms: float, lead_in: bool, synchronized: bool = True) -> dict[str, float]:
        read = self._clock.read if synchronized else self._clock.unsynchronized
        cycles = self._repeat(lambda: self._each_phase(read), duration_ms, 1 + lead_in)[lead_in:]
        self._clock.read()  # leave no work queued for the next turn
        scale = len(self._task.batches) * NS_PER_MS
        return {phase: ns / scale for phase, ns in typical_phases(cycles).items()}

    def _repeat(self, sample: Callable[[], T], duration_ms: float, at_least: int, cycles_each: int = 1) -> list[T]:
        try:
            return self._sample(sample, duration_ms, at_least, cycles_each)
        except (IndexError, RuntimeError) as error:
            # A position in a cache of fixed size looks like any other counter, until the cache is full.
            if not error_kinds.is_out_of_bounds(error) or not self._task.stop_counters():
                raise
        return self._sample(sample, duration_ms, at_least, cycles_each)

    def _sample(self, sample: Callable[[], T], duration_ms: float, at_least: int, cycles_each: int) -> list[T]:
        task, now = self._task, self._clock.unsynchronized
        between_restores = max(1, self._cycles_between_restores() // cycles_each)
        samples: list[T] = []
        with task.running():
            self._restore()
            deadline = now() + duration_ms * NS_PER_MS
            while len(samples) < at_least or now() < deadline:
                if task.trains and samples and len(samples) % between_restores == 0:
                    self._restore()
                samples.append(sample())
            task.refuse_nonfinite()
        return samples

    def _restore(self) -> None:
        self._task.restore()
        self.peers.line_up()  # or one rank's restoring would be in another's step

    def _without_compiling(self, sample: Callable[[], list[int]]) -> list[int]:
        """Take a sample, and retake it once if torch compiled meanwhile. The first then counts as start-up."""
        compiled, elapsed = compilations(), sample()
        if compilations() == compiled:
            return elapsed
        self._starting_ms.append(sum(elapsed) / NS_PER_MS)
        return sample()

    def _timed(self, step: Callable[[], object]) -> int:
        start = self._clock.read()
        step()
        return self._clock.read() - start

    def _cycles_between_restores(self) -> int:
        return max(1, STEPS_BETWEEN_RESTORES // (len(self._task.batches) * self._task.updates_per_step))

    def _each_step(self) -> list[int]:
        read, elapsed = self._clock.read, []
        for _ in self._task.batches:
            _, step = self._task.next_step()
            start = read()
            step()
            end = read()
            elapsed.append(end - start)
        return elapsed

    def _block(self, cycles: int) -> int:
        """Time `cycles` cycles as one block, without waiting for the device between steps, as in a training loop."""
        steps = [self._task.next_step()[1] for _ in range(cycles * len(self._task.batches))]
        start = self._clock.read()
        for step in steps:
            step()
        return self._clock.read() - start

    def _each_phase(self, read: Callable[[], int]) -> dict[str, int]:
        self._clock.read()  # or an unsynchronized pass would queue work without end
        stopwatch = Stopwatch(read)
        for _ in self._task.batches:
            batch, _ = self._task.next_step()
            stopwatch.restart()
            self._task.step(batch, stopwatch.mark)
        return stopwatch.totals
