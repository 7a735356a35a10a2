"""`torch.profiler`: a table of operators, and a trace for Perfetto."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

from torch.profiler import ProfilerActivity, profile

from runner.records.explanation import OUTSIDE_OPERATORS
from runner.records.grouping import grouped
from runner.records.samples import Operator
from runner.worker import main_thread
from runner.worker.explain.steps import Range, Steps
from runner.worker.timing.clock import Clock

STEP = "step"
GENERATED = "(generated code)"  # Inductor's kernels for the CPU, which the profiler does not tell apart
MOST_STEPS = 5
ENOUGH_NS = 100_000_000
MOST_OPERATORS = 50


def profile_steps(steps: Steps, clock: Clock, trace: Path | None) -> list[Operator]:
    """Profile a few steps, and return each operator's median, since one stall would be the slowest of all."""
    on_gpu = steps.device.type == "cuda"
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA] if on_gpu else [ProfilerActivity.CPU]
    are_usual: list[bool] = []  # for each cycle of batch sizes
    with main_thread.entered(profile(activities=activities)) as profiler:
        deadline = clock.read() + ENOUGH_NS
        while not any(are_usual) or (sum(are_usual) * steps.cycle < MOST_STEPS and clock.read() < deadline):
            taken = [steps.take(Range(STEP)) for _ in range(steps.cycle)]
            are_usual.append(all(one.is_usual for one in taken))
            clock.read()  # so that its kernels end before the next cycle starts
    if trace:
        profiler.export_chrome_trace(str(trace))

    outside = GENERATED if steps.is_machine_code else OUTSIDE_OPERATORS
    cycles = itertools.compress(_by_cycle(list(profiler.events() or []), steps.cycle), are_usual)
    tables = [_operators(events, steps.cycle, outside, on_gpu) for events in cycles]
    typical = []
    for name in dict.fromkeys(name for table in tables for name in table):
        alike = [table.get(name, Operator(name, calls=0, own_ms=0)) for table in tables]
        typical.append(Operator(name, median(one.calls for one in alike), median(one.own_ms for one in alike)))
    return _slowest([operator for operator in typical if operator.calls])


def _by_cycle(events: list[Any], cycle: int) -> list[list[Any]]:
    """Split the events by the cycle of steps that they start in. What the host does between steps is left out."""
    spans = [event.time_range for event in events if event.name == STEP and event.device_type.name == "CPU"]
    starts = [span.start for span in spans]
    found: list[list[Any]] = [[] for _ in spans[::cycle]]
    for event in events:
        step = bisect.bisect_right(starts, event.time_range.start) - 1
        is_between_steps = event.device_type.name == "CPU" and event.time_range.start > spans[step].end
        if step >= 0 and not is_between_steps:
            found[step // cycle].append(event)
    return found


def _operators(events: list[Any], steps: int, outside: str, on_gpu: bool) -> dict[str, Operator]:
    """The operators in these events, per step and by name."""
    calls = []
    for event in events:
        # On a GPU, a kernel's time is also its operator's, and the host's time is not the step's.
        if event.device_type.name == "CPU" and not (on_gpu and event.name == STEP):
            own_us = event.self_device_time_total if on_gpu else event.self_cpu_time_total
            calls.append((_shown_name(event.name, outside), own_us / 1000))
    return {one.name: one for one in (*_per_step(calls, steps), *kernels_without_operator(events, steps))}


def _shown_name(name: str, outside: str) -> str:
    if name == STEP:
        return outside
    return GENERATED if "CompiledFxGraph" in name else name


def by_name(calls: Iterable[tuple[str, float]], steps: int) -> list[Operator]:
    """Return the slowest operators per step, given the name and milliseconds of each call in `steps` steps."""
    return _slowest(_per_step(calls, steps))


def _per_step(calls: Iterable[tuple[str, float]], steps: int) -> list[Operator]:
    return [Operator(name, len(ms) / steps, sum(ms) / steps) for name, ms in grouped(calls).items()]


def _slowest(operators: list[Operator]) -> list[Operator]:
    return sorted(operators, key=lambda operator: -operator.own_ms)[:MOST_OPERATORS]


def kernels_without_operator(events: Iterable[Any], steps: int) -> list[Operator]:
    """Return the GPU kernels that no operator claims, such as those that AOTInductor or a CUDA graph launches."""
    calls: Counter[str] = Counter()
    total_us: Counter[str] = Counter()
    for event in (event for event in events if event.name != STEP):
        if event.device_type.name != "CPU" and not event.is_user_annotation:
            calls[event.name] += 1
            total_us[event.name] += event.time_range.elapsed_us()
        for kernel in event.kernels:
            calls[kernel.name] -= 1
            total_us[kernel.name] -= kernel.duration
    return [Operator(name, count / steps, total_us[name] / 1000 / steps) for name, count in calls.items() if count > 0]
