"""Which allocator is the default, and what memory that is new or given back costs a step."""

import os
from statistics import median

from runner.records.errors import CellError
from runner.records.samples import AllocatorCost
from runner.ways.settings.allocator import SteadyAllocator, glibc
from runner.worker.timing.memory import PageFaultMeter, page_faults
from runner.worker.timing.timer import Timer

FEWEST_PAIRS, MOST_PAIRS, ENOUGH_MS = 2, 7, 250
GROWING_SHARE = 0.1  # of the CPU time, in page faults
MOST_EXTRA_CALLS = 16


def default() -> str:
    """What `allocator=auto` means here."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    is_tuned = "malloc" in tunables or any(name.startswith("MALLOC_") for name in os.environ)
    return "steady" if glibc() and not is_tuned else "system"


def make_steady() -> None:
    """Make malloc keep its memory, or skip the cell if it cannot."""
    if not glibc():
        raise CellError("skipped", "allocator=steady means nothing here: malloc is not glibc's")
    SteadyAllocator().in_process()


def calls_until_heap_is_grown(timer: Timer, count: int, duration_ms: float) -> list[float]:
    """Warm-up calls, and more of them while they still fault in new memory.

    glibc cannot reuse a freed aligned block until its small neighbours are free too. So a large temporary can land in
    new memory for a dozen steps, all equally slow, which looks like a steady step time.
    """
    with PageFaultMeter() as faults:
        calls_ms = timer.calls(count, duration_ms)
    most = len(calls_ms) + MOST_EXTRA_CALLS
    while any(timer.peers.exchange((faults.share() or 0) > GROWING_SHARE)) and len(calls_ms) < most:
        with PageFaultMeter() as faults:
            calls_ms += timer.calls(2, 0)
    return calls_ms


def give_back() -> None:
    """Return malloc's free memory to the system."""
    if libc := glibc():
        libc.malloc_trim(0)


def cost_of_giving_back(timer: Timer) -> AllocatorCost:
    """What a step costs if malloc has returned its free memory before it, as the system's may after every step."""
    kept_ms: list[float] = []
    returned_ms: list[float] = []
    faults = []
    while len(kept_ms) < FEWEST_PAIRS or (len(kept_ms) < MOST_PAIRS and sum(kept_ms + returned_ms) < ENOUGH_MS):
        kept_ms.append(sum(timer.calls(1, 0)))
        give_back()
        before = page_faults()
        returned_ms.append(sum(timer.calls(1, 0)))
        faults.append(page_faults() - before)
    return AllocatorCost(min(returned_ms) / min(kept_ms) - 1, round(median(faults)))
