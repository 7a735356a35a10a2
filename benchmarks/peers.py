"""The peers, each used on one thread as its documentation shows. Run as a script by trials.py."""

import json
import sys
import time

import torch
from workloads import Repeated  # type: ignore[import-not-found]

WARMUP_CALLS = 3
PYPERF_PROCESSES, PYPERF_VALUES = 6, 3  # as many processes as the runner's fewest


def torch_benchmark(size: str, blocks: int, seconds: float) -> list[float]:
    from torch.utils.benchmark import Timer

    timers = [
        Timer("model(x)", globals={"model": Repeated(size, blocks, extra), "x": torch.ones(1)}) for extra in (0, 1)
    ]
    return [timer.blocked_autorange(min_run_time=seconds).median for timer in timers]


def loop(model: torch.nn.Module, seconds: float) -> list[float]:
    x, times = torch.ones(1), []
    for _ in range(WARMUP_CALLS):
        model(x)
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        model(x)
        times.append(time.perf_counter() - start)
    return times


def with_pyperf(model: torch.nn.Module, seconds: float, job: str) -> None:
    import pyperf

    min_time = seconds / (PYPERF_PROCESSES * PYPERF_VALUES)
    runner = pyperf.Runner(PYPERF_VALUES, PYPERF_PROCESSES, min_time=min_time, program_args=(sys.argv[0], job))
    runner.bench_func("step", model, torch.ones(1))


def main() -> None:
    job = sys.argv.pop(1)
    method, size, blocks, extra, seconds = json.loads(job)
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    if method == "torch":
        print(json.dumps(torch_benchmark(size, blocks, seconds)))
    elif method == "loop":
        print(json.dumps(loop(Repeated(size, blocks, extra), seconds)))
    else:
        with_pyperf(Repeated(size, blocks, extra), seconds, job)


if __name__ == "__main__":
    main()
