"""Letting a script take a number of steps, and timing them. The script waits in the main thread between turns."""

import queue
from collections import Counter
from dataclasses import dataclass, field

from runner.records.errors import CellError
from runner.worker.timing.clock import Clock
from runner.worker.timing.timer import NS_PER_MS, Stopwatch
from runner.worker.together.peers import Peers

COMPILING = "a compilation"


@dataclass
class Order:
    count: int
    duration_ms: float = 0  # the least time to keep stepping for
    block: int = 1  # the steps after which the device is waited for
    stopwatch: Stopwatch | None = None  # to time phases with
    steps_ms: list[float] = field(default_factory=list)
    phases_ns: list[Counter[str]] = field(default_factory=list)


class Pacer:
    def __init__(self, clock: Clock, peers: Peers) -> None:
        self._clock, self._peers = clock, peers
        self._unusual: dict[int, str] = {}  # why a step is not a sample, by its index in the order
        self._orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[CellError | None] = queue.SimpleQueue()
        self._error: CellError | None = None
        self.order = Order(1)  # the first step is under way before anyone asks
        self.counted, self.left_out = 0, Counter[str]()
        self.compiling_ms: list[float] = []
        self.begin_step()

    def take(self, order: Order, timeout_s: float) -> Order | None:
        """Order steps and wait for them, from the thread that answers the controller. None on a timeout."""
        if not self._error:
            self._orders.put(order)
        return self.wait(timeout_s)

    def wait(self, timeout_s: float) -> Order | None:
        try:
            self._error = self._error or self._answers.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if self._error:
            raise self._error
        return self.order

    def begin_step(self) -> None:
        if self.order.stopwatch:
            self.order.stopwatch.totals = Counter()
            self.order.stopwatch.restart()
        self._start = self._clock.unsynchronized()

    def end_step(self, left_out: str | None) -> None:
        """Record a step's time. `left_out` names work that makes it no sample. The first step always counts."""
        order = self.order
        waits = left_out or (len(order.steps_ms) + 1) % order.block == 0
        elapsed_ms = ((self._clock.read() if waits else self._clock.unsynchronized()) - self._start) / NS_PER_MS
        if left_out and self.counted:
            self._unusual[len(order.steps_ms)] = left_out
        self.counted += 1
        order.steps_ms.append(elapsed_ms)
        order.phases_ns += [order.stopwatch.totals] if order.stopwatch else []
        order.duration_ms -= 0 if self._unusual.get(len(order.steps_ms) - 1) else elapsed_ms

    def wait_for_turn(self) -> None:
        """If the order is done, wait for the next one. Called between two steps, off the clock."""
        if self._peers.size == 1 or self._is_done():
            self._leave_out_the_unusual()
        if self._is_done():
            self._answers.put(None)
            self.order = self._orders.get()
            self._peers.line_up()
        self.begin_step()

    def _is_done(self) -> bool:
        return len(self.order.steps_ms) >= self.order.count and self.order.duration_ms <= 0

    def _leave_out_the_unusual(self) -> None:
        """Drop the steps that were unusual in any rank: when one rank saves a checkpoint, the others wait for it."""
        order, found = self.order, self._peers.exchange(list(self._unusual.items()))
        for place, held in sorted(dict(item for own in found for item in own).items(), reverse=True):
            self.counted, self.left_out[held] = self.counted - 1, self.left_out[held] + 1
            self.compiling_ms += [order.steps_ms[place]] * (held == COMPILING)
            del order.steps_ms[place], order.phases_ns[place : place + 1]
        self._unusual = {}

    def fail(self, error: CellError) -> None:
        self._answers.put(error)
