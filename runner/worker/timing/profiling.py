"""`torch.profiler`: a table of operators, and a trace for Perfetto."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function

from runner.records.grouping import grouped
from runner.records.samples import Operator
from runner.worker.tasks.task import Task
from runner.worker.timing.clock import Clock

STEP = "step"
GENERATED = "(generated code)"  # Inductor's kernels for the CPU, which the profiler does not tell apart
MOST_STEPS = 3
ENOUGH_NS = 100_000_000
MOST_OPERATORS = 50


def profile_steps(task: Task, clock: Clock, trace: Path | None) -> list[Operator]:
    on_gpu = task.device.type == "cuda"
    steps = 0
    with task.running():
        task.restore()
        with profile(activities=[ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])]) as profiler:
            deadline = clock.read() + ENOUGH_NS
            while not steps or (steps < MOST_STEPS and clock.read() < deadline):
                for _ in task.batches:
                    _, step = task.next_step()
                    with record_function(STEP):
                        step()
                    steps += 1
            clock.read()
    if trace:
        trace.parent.mkdir(exist_ok=True)
        profiler.export_chrome_trace(str(trace))
    is_machine_code = task.recipe.runtime.is_machine_code
    outside = GENERATED if is_machine_code else "(outside torch's operators)"
    operators = [
        Operator(
            outside if event.key == STEP else GENERATED if "CompiledFxGraph" in event.key else event.key,
            event.count / steps,
            (event.self_device_time_total if on_gpu else event.self_cpu_time_total) / 1000 / steps,
        )
        for event in profiler.key_averages()
        # A kernel's time is also its operator's.
        if event.device_type.name == "CPU" and not (on_gpu and event.key == STEP)
    ]
    alike = grouped((one.name, one) for one in operators + kernels_without_operator(profiler.events() or [], steps))
    return _slowest(
        [Operator(name, sum(x.calls for x in same), sum(x.own_ms for x in same)) for name, same in alike.items()]
    )


def by_name(calls: Iterable[tuple[str, float]], steps: int) -> list[Operator]:
    """Return the slowest operators per step, given the name and milliseconds of each call in `steps` steps."""
    return _slowest([Operator(name, len(ms) / steps, sum(ms) / steps) for name, ms in grouped(calls).items()])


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
