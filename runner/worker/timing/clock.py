"""A clock that waits for the device before it is read."""

import functools
import time
from collections.abc import Callable

import torch


class Clock:
    def __init__(self, now: Callable[[], int] = time.perf_counter_ns, synchronize: Callable[[], None] | None = None):
        self.unsynchronized = now
        self.asynchronous = synchronize is not None
        self.read = now  # nanoseconds; on the CPU no Python frame stands between a step and the clock
        if synchronize is not None:

            def read() -> int:
                synchronize()
                return now()

            self.read = read


def clock_for(device: torch.device, now: Callable[[], int] = time.perf_counter_ns) -> Clock:
    if device.type == "cuda":
        return Clock(now, functools.partial(torch.cuda.synchronize, device))
    if device.type == "mps":
        return Clock(now, torch.mps.synchronize)
    return Clock(now)
