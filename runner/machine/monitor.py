"""Measuring other load on the machine during a group's turns. Readings are taken between rounds, never in one."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from runner import system
from runner.machine import gpu
from runner.records.machine import Conditions

SHORTEST_LAP_S, SHORTEST_WINDOW_S = 0.12, 0.5  # the kernel counts in ticks of 10 ms
TICKS_ERROR_S = 0.02  # on one core
MIN_THROTTLED_READINGS, MIN_THROTTLED_SHARE = 3, 0.1
THROTTLED_CLOCK = 0.9  # of the highest seen
# Of one core, taken from a step's threads. A process that shares a core with us gets half of it.
DISTURBING_SHARE, CROWDING_SHARE = 0.15, 0.25
CROWDED = "Warning: other processes keep holding the cores, so there will be no verdict. Wait until the machine is free"


@dataclass(frozen=True)
class Lap:
    """The CPU seconds between two readings."""

    wall_s: float = 0
    others_s: float = 0  # that other processes took
    held_s: float = 0  # the part of those that is shown to come from cores that our steps needed
    steal_s: float = 0
    all_s: float = 0
    threads: int = 1

    @property
    def is_disturbed(self) -> bool:
        return self.held_s > DISTURBING_SHARE * self.wall_s

    @property
    def is_crowded(self) -> bool:
        """Whether threads may have spun for each other. A single one just waits, like those of every other cell."""
        return self.threads > 1 and self.held_s > CROWDING_SHARE * self.wall_s


class Monitor:
    def __init__(
        self,
        gpu_uuid: str | None = None,
        threads: int = 1,
        say: Callable[[str], None] = lambda message: None,
        now_s: Callable[[], float] = time.monotonic,
    ) -> None:
        """`threads` is the number of threads that a step runs on."""
        self._gpu_uuid, self._threads, self._say, self._now_s = gpu_uuid, threads, say, now_s
        self._has_warned, self._needed = False, threads
        self._totals = dict.fromkeys(("wall", "others", "steal", "all", "crowded"), 0.0)  # of the laps that count
        self._readings: list[gpu.Reading] = []
        self._sees_gpu_processes = False
        self._strangers: set[int] = set()
        self._busy_strangers: set[int] = set()

    def before_heat(self) -> None:
        """Note which processes hold the GPU. No replicate is alive now, so they are all someone else's."""
        if self._gpu_uuid and (found := gpu.processes(self._gpu_uuid)) is not None:
            self._sees_gpu_processes = True
            self._strangers = set(found)

    def begin(self) -> None:
        self._start, self._time_of_day_s = _counters(self._now_s()), time.time()

    def expect(self, cores: int) -> None:
        """Note how many cores the steps keep busy. With a loader's workers, that is more than their threads."""
        self._needed = max(self._threads, cores)

    def after_round(self) -> None:
        if self._gpu_uuid:
            self._readings.append(gpu.read(self._gpu_uuid))

    def lap(self) -> Lap:
        """Return the load since the last reading, and begin anew."""
        before, since_s = self._start, self._time_of_day_s
        self.begin()
        wall_s, others_s, steal_s, all_s = (
            self._start[key] - before[key] for key in ("wall", "others", "steal", "all")
        )
        if self._gpu_uuid and self._strangers:
            self._busy_strangers |= self._strangers & gpu.busy_processes(self._gpu_uuid, since_s)
        cores = len(system.usable_cpus())
        spare_s, error_s = max(0, cores - self._needed) * wall_s, TICKS_ERROR_S * math.sqrt(cores)
        return Lap(wall_s, others_s, others_s - spare_s - error_s, steal_s, all_s, self._needed)

    def count(self, lap: Lap) -> None:
        """Add a lap to the conditions, since what was measured in it is kept."""
        seconds = lap.wall_s, lap.others_s, lap.steal_s, lap.all_s, lap.wall_s if lap.is_crowded else 0
        for name, more_s in zip(self._totals, seconds, strict=True):
            self._totals[name] += more_s
        if self.is_crowded() and not self._has_warned:
            self._has_warned = True
            self._say(f"{CROWDED}, or add threads=1." if self._threads > 1 else f"{CROWDED}.")

    def is_crowded(self) -> bool:
        """Whether other processes have held cores that a step's threads needed, in most of what counts."""
        return self._totals["wall"] >= SHORTEST_WINDOW_S and self._totals["crowded"] > self._totals["wall"] / 2

    def conditions(self) -> Conditions:
        totals = self._totals
        long_enough = totals["wall"] >= SHORTEST_WINDOW_S
        clocks = [reading.clock_mhz for reading in self._readings if reading.clock_mhz]
        return Conditions(
            load=system.load_average(),
            other_cores=max(0.0, totals["others"] / totals["wall"]) if long_enough else None,
            watched_cores=len(system.usable_cpus()),
            steal_share=totals["steal"] / totals["all"] if long_enough and totals["all"] else None,
            gpu_clocks_mhz=[min(clocks), max(clocks)] if clocks else [],
            gpu_throttling=_throttling(self._readings, max(clocks, default=0)),
            gpu_busy_processes=len(self._busy_strangers) if self._sees_gpu_processes else None,
            crowded=self.is_crowded(),
        )


def _throttling(readings: list[gpu.Reading], highest_mhz: int) -> list[str]:
    """Return the lasting throttle reasons. A busy GPU sits at its power cap, so that counts only if the clock fell."""
    counts = Counter(
        reason
        for reading in readings
        for reason in reading.throttling
        if reason != gpu.POWER_CAP or (reading.clock_mhz or highest_mhz) < THROTTLED_CLOCK * highest_mhz
    )
    least = max(MIN_THROTTLED_READINGS, MIN_THROTTLED_SHARE * len(readings))
    return sorted(reason for reason, count in counts.items() if count >= least)


def _counters(now_s: float) -> dict[str, float]:
    by_core = psutil.cpu_times(percpu=True)
    times = [by_core[core] for core in system.usable_cpus() if core < len(by_core)] or by_core
    busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in times)
    steal = sum(getattr(core, "steal", 0) for core in times)
    idle = sum(core.idle for core in times)
    return {"wall": now_s, "others": busy - _own_cpu_s(), "steal": steal, "all": busy + steal + idle}


_last_seen_s: dict[psutil.Process, float] = {}


def _own_cpu_s() -> float:
    """The CPU time of the controller, the replicates and any process that a model started, running or ended."""
    if system.IS_LINUX:  # there a parent's times include those of its ended children
        _last_seen_s.clear()
    for process in psutil.Process(), *psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            _last_seen_s[process] = sum(process.cpu_times()[:4])
    return sum(_last_seen_s.values())
