"""Letting a script take a number of steps, and timing them. Between turns, the script waits in the main thread."""

import contextlib
import queue
from dataclasses import dataclass, field
from typing import TypeVar

from runner.records.errors import CellError
from runner.worker import main_thread
from runner.worker.explain.steps import Watch
from runner.worker.timing.clock import Clock
from runner.worker.timing.timer import NS_PER_MS
from runner.worker.together.peers import Peers

T = TypeVar("T")

# What a step may hold that the usual ones do not.
COMPILING, SKIPPED = "a compilation", "a skipped update"


@dataclass(frozen=True)
class Break:
    """A step that is not a usual one."""

    step: int  # from 1
    elapsed_ms: float
    held: list[str]


@dataclass
class Order:
    """Steps that the script is to take, and then what they took. A step that holds other work does not count."""

    count: int
    duration_ms: float = 0  # the least time to keep stepping for
    block: int = 1  # the steps after which the device is waited for
    watch: Watch | None = None  # entered around each step
    is_single: bool = False  # one step will do, whether it counts or not
    steps_before: int = 0  # since the script began
    elapsed_ms: list[float] = field(default_factory=list)  # of every step
    left_out: set[int] = field(default_factory=set)  # the places among those that do not count

    @property
    def counted(self) -> int:
        return len(self.elapsed_ms) - len(self.left_out)

    @property
    def steps_ms(self) -> list[float]:
        return self.of_counted_steps(self.elapsed_ms)

    @property
    def by_number(self) -> dict[int, float]:
        return dict(self.of_counted_steps(list(enumerate(self.elapsed_ms, self.steps_before + 1))))

    @property
    def is_done(self) -> bool:
        if self.is_single:
            return bool(self.elapsed_ms)
        return self.counted >= self.count and self.duration_ms <= 0

    def of_counted_steps(self, by_step: list[T]) -> list[T]:
        return [value for place, value in enumerate(by_step) if place not in self.left_out]


class Pacer:
    def __init__(self, clock: Clock, peers: Peers) -> None:
        self._clock, self._peers = clock, peers
        self._unusual: dict[int, list[str]] = {}  # what a step held, by its place in the order, until the ranks agree
        self._answers: queue.SimpleQueue[CellError | None] = queue.SimpleQueue()
        self._error: CellError | None = None
        self._watching = contextlib.ExitStack()
        self.order = Order(1)  # the first step is under way before anyone asks
        self.counted = 0
        self.breaks: list[Break] = []
        self.start_up_ms = 0.0  # from the script's first line to its model's first call
        self.start_the_clock()

    # These two are called from the thread that answers the controller. They return None on a timeout.

    def take(self, order: Order, timeout_s: float) -> Order | None:
        if not self._error:
            order.steps_before = self.counted + len(self.breaks)
            main_thread.submit(lambda: setattr(self, "order", order))
        return self.wait(timeout_s)

    def wait(self, timeout_s: float) -> Order | None:
        try:
            self._error = self._error or self._answers.get(timeout=timeout_s)
        except queue.Empty:
            return None
        if self._error:
            raise self._error
        return self.order

    # The others are called from the script's thread.

    def start_the_clock(self) -> None:
        self._start = self._clock.unsynchronized()

    def end_start_up(self) -> None:
        before = self._start
        self.start_the_clock()
        self.start_up_ms = (self._start - before) / NS_PER_MS

    def end_step(self, other_work: list[str]) -> None:
        """Record a step's time. `other_work` names what makes it unusual. The first step always counts."""
        order = self.order
        waits_for_the_device = other_work or (order.counted + 1) % order.block == 0
        end = self._clock.read() if waits_for_the_device else self._clock.unsynchronized()
        elapsed_ms = (end - self._start) / NS_PER_MS
        if other_work and self.counted:
            self._unusual[len(order.elapsed_ms)] = other_work
        else:
            order.duration_ms -= elapsed_ms
        order.elapsed_ms.append(elapsed_ms)
        self.counted += 1

    def wait_for_turn(self) -> None:
        """If the order is done, wait for the next one. Called between two steps, off the clock."""
        self._watching.close()
        if self._peers.size == 1 or self.order.is_done:
            self._leave_out_the_unusual()
        if self.order.is_done:
            done = self.order
            self._answers.put(None)
            while self.order is done:
                main_thread.run_next_job()
            self._peers.line_up()
        if self.order.watch:
            self._watching.enter_context(self.order.watch)
        self.start_the_clock()

    def fail(self, error: CellError) -> None:
        self._answers.put(error)

    def _leave_out_the_unusual(self) -> None:
        """Leave out the steps that were unusual in any rank: when one saves a checkpoint, the others wait for it."""
        in_any_rank: dict[int, set[str]] = {}
        for of_one_rank in self._peers.exchange(list(self._unusual.items())):
            for place, other_work in of_one_rank:
                in_any_rank.setdefault(place, set()).update(other_work)
        for place, held in sorted(in_any_rank.items()):
            self.order.left_out.add(place)
            self.counted -= 1
            self.breaks.append(Break(self.order.steps_before + place + 1, self.order.elapsed_ms[place], sorted(held)))
        self._unusual = {}
