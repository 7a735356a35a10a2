"""Plain programs with nothing of the runner: a serving worker, and a training loop for torchrun.

`serve MODEL THREADS CORES START TURNS` prints its samples per second, and `train ROWS STEPS` its median step in ms.
"""

import itertools
import os
import sys
import time
from statistics import median

import torch
import torchvision

WARMUP_CALLS = 10
PERIOD_S, WORKING_S = 2, 0.8  # leaves room for another worker's turn, half a period later


class Stalling(torch.nn.Linear):
    """One call in ten waits 10 ms, as on a cache miss. Its place among the ten is random."""

    def __init__(self) -> None:
        super().__init__(256, 256)
        self.calls = itertools.count()

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        block, place = divmod(next(self.calls), 10)
        if place == hash(f"{os.getpid()} {block}") % 10:
            time.sleep(0.01)
        return super().forward(rows)


def serve(name: str, threads: str, cores: str, start: str, turns: str) -> None:
    """Work at the start of each period from `start`, a time of day, so that workers can run at once or in turns."""
    os.sched_setaffinity(0, map(int, cores.split(",")))
    torch.set_num_threads(int(threads))
    model, image = torchvision.models.resnet18().eval(), torch.randn(1, 3, 224, 224)
    if name == "stalling":
        model, image = Stalling(), torch.randn(64, 256)
    calls, seconds = 0, 0.0
    with torch.no_grad():
        for _ in range(WARMUP_CALLS):
            model(image)
        for turn in range(int(turns)):
            due = float(start) + turn * PERIOD_S
            time.sleep(due - time.time())  # refuses a turn that is late
            model(image)  # the first call after a pause is slower
            begun = time.time()
            while time.time() < due + WORKING_S:
                model(image)
                calls += 1
            seconds += time.time() - begun
    print(calls / seconds)
    time.sleep(PERIOD_S)  # an interpreter that exits keeps a core busy, which would ruin the other's last turn


def train(rows: str, steps: str) -> None:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torchvision.models.resnet18())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    images, labels, steps_ms = torch.randn(int(rows), 3, 224, 224), torch.randint(1000, (int(rows),)), []
    for _ in range(int(steps)):
        begun = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        steps_ms.append(1000 * (time.perf_counter() - begun))
    if not torch.distributed.get_rank():
        print(median(steps_ms[3:]))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    {"serve": serve, "train": train}[sys.argv[1]](*sys.argv[2:])  # type: ignore[operator]
