"""Waiting out bursts of other load. What they have disturbed is measured again, and is known by their CPU time."""

from collections.abc import Callable
from typing import Literal, TypeVar

from runner.machine.monitor import SHORTEST_LAP_S, Monitor
from runner.scheduling.testbed import Testbed

T = TypeVar("T")
# again: it was disturbed, and the load has been waited for. crowded: the load has outlasted our patience.
Ruling = Literal["counts", "again", "crowded"]

EARNED_BY_CALM = 3  # seconds of waiting, for each that was measured in calm


class Patience:
    def __init__(self, testbed: Testbed, monitor: Monitor, most_s: float) -> None:
        """`most_s` is the time that may be lost to other load with no calm work in between."""
        self._testbed, self.monitor, self._most_s = testbed, monitor, most_s
        self._left_s = most_s
        self.lost_s, self.crowded_rounds = 0.0, 0

    def repeat(self, count: int, run_round: Callable[[], None], discard: Callable[[int], None]) -> list[float]:
        """Run rounds until so many count, and return their seconds. `discard` is told how many last ones do not."""
        counted_s: list[float] = []
        if count > 0:
            self.monitor.begin()
        while len(counted_s) < count:
            lap_s: list[float] = []
            while len(counted_s) + len(lap_s) < count and sum(lap_s) < SHORTEST_LAP_S:
                started_s = self._testbed.now_s()
                run_round()
                lap_s.append(self._testbed.now_s() - started_s)
            ruling = self._judge()
            if ruling == "again":
                discard(len(lap_s))
            else:
                counted_s += lap_s
            if ruling == "crowded":
                self.crowded_rounds += len(lap_s)
        return counted_s

    def in_calm(self, measure: Callable[[], T]) -> tuple[T, bool]:
        """Measure until that counts. Return the result, and whether the machine was crowded."""
        self.monitor.begin()
        while True:
            found, ruling = measure(), self._judge()
            if ruling != "again":
                return found, ruling == "crowded"

    def _judge(self) -> Ruling:
        """Judge what has run since the monitor's last reading."""
        lap = self.monitor.lap()
        if not lap.is_disturbed:
            self._left_s = min(self._most_s, self._left_s + EARNED_BY_CALM * lap.wall_s)
        if not lap.is_disturbed or self._left_s <= 0:
            self.monitor.count(lap)
            return "crowded" if lap.is_crowded else "counts"
        while True:
            self.lost_s += lap.wall_s
            self._left_s = max(0, self._left_s - lap.wall_s)
            if not (lap.is_disturbed and self._left_s):
                return "again"
            self._testbed.wait(SHORTEST_LAP_S)
            lap = self.monitor.lap()
