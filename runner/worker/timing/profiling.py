"""`torch.profiler`: a table of operators, and a trace for Perfetto."""

from pathlib import Path

from torch.profiler import ProfilerActivity, profile, record_function

from runner.records.samples import Operator
from runner.worker.timing.clock import Clock
from runner.worker.workload.task import Task

STEP = "step"
MOST_STEPS = 3
ENOUGH_NS = 100_000_000
MOST_OPERATORS = 50


def profile_steps(task: Task, clock: Clock, trace: Path | None) -> list[Operator]:
    on_gpu = task.device.type == "cuda"
    steps = 0
    with task.grad_mode():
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
    operators = [
        Operator(
            event.key,
            event.count / steps,
            (event.self_device_time_total if on_gpu else event.self_cpu_time_total) / 1000 / steps,
        )
        for event in profiler.key_averages()
        if event.key != STEP and event.device_type.name == "CPU"  # a kernel's time is also its operator's
    ]
    return sorted(operators, key=lambda operator: -operator.own_ms)[:MOST_OPERATORS]
