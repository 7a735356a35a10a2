"""A user's training script, for the rows in scripts.py. With --seconds it prints the mean of its own steps."""

import argparse
import itertools
import time
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

WARMUP_STEPS = 20


class Rows(Dataset[Any]):
    def __init__(self, cost: str) -> None:
        self._cost = cost

    def __len__(self) -> int:
        return 100_000

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if self._cost == "computes":
            sum(number * number for number in range(20_000))
        elif self._cost == "waits":
            time.sleep(0.003)
        return torch.randn(3, 16, 16), index % 8


def main() -> None:
    parser = argparse.ArgumentParser()
    defaults = {"workers": 0, "rows": "ready", "extra": 0.0, "threads": 0, "start-s": 0.0, "seconds": 0.0}
    for flag, default in defaults.items():
        parser.add_argument(f"--{flag}", type=type(default), default=default)
    parser.add_argument("--save", help="a file for the first weights")
    options = parser.parse_args()
    if options.threads:
        torch.set_num_threads(options.threads)
    while time.thread_time() < options.start_s:  # as if it prepared its data
        pass
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 14 * 14, 8))
    if options.save:
        torch.save(model.state_dict(), options.save)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader(Rows(options.rows), 16, shuffle=True, num_workers=options.workers)
    started, last = 0.0, time.perf_counter()
    for step, (images, labels) in enumerate(batch for _ in itertools.count() for batch in loader):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        end = time.perf_counter() * (1 + options.extra) - last * options.extra if step else 0
        while (last := time.perf_counter()) < end:  # the planted share of this step's time
            pass
        started = last if step <= WARMUP_STEPS else started
        if options.seconds and (elapsed := time.perf_counter() - started) > options.seconds:
            print(1000 * elapsed / (step - WARMUP_STEPS))
            return


if __name__ == "__main__":
    main()
