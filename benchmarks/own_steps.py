"""A user's code for the rows in steps.py. As a script, it times a plain training loop over the loader."""

import sys
import time
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH_SIZE = 16
NEW_TOKENS = 16
PLAIN_LOOP_S = 8


class SlowRows(Dataset[Any]):
    """Each row waits as for a disk, or computes as a decoder does."""

    def __init__(self, rows: int, computes: bool) -> None:
        self._rows, self._computes = rows, computes

    def __len__(self) -> int:
        return self._rows

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        if self._computes:
            sum(number * number for number in range(20_000))
        else:
            time.sleep(0.001)
        return torch.randn(256), index % 8


def data(batch_size: int, workers: int, rows: int, computes: int) -> DataLoader[Any]:
    return DataLoader(SlowRows(rows, bool(computes)), batch_size, shuffle=True, num_workers=workers)


def build() -> nn.Module:
    return nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 8))


def plain_generate(model: Any, batch: dict[str, Any]) -> Any:
    prompt = {key: batch[key] for key in ("input_ids", "attention_mask")}
    count = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    return model.generate(**prompt, **count, do_sample=False, use_cache=True)


def _plain_loop_ms(loader: DataLoader[Any]) -> float:
    torch.set_num_threads(1)
    model, steps = build(), 0
    optimizer = torch.optim.SGD(model.parameters(), 0.001)
    started = time.perf_counter()
    while time.perf_counter() - started < PLAIN_LOOP_S:
        for rows, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(rows), labels).backward()
            optimizer.step()
            steps += 1
    return (time.perf_counter() - started) * 1000 / steps


if __name__ == "__main__":
    print(_plain_loop_ms(data(BATCH_SIZE, *map(int, sys.argv[1:]))))
