"""`python plain_recipe.py best.py MODEL`: the speedup of what `load()` gives, timed without the runner."""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch

ROUNDS, REST_S, WARM_S, TURN_S = 60, 0.1, 0.02, 0.15


class Tiny(torch.nn.Module):
    """A step of about 20 µs, of which a guard would be a large part."""

    def __init__(self) -> None:
        super().__init__()
        self.user, self.item, self.head = torch.nn.Linear(8, 16), torch.nn.Linear(8, 16), torch.nn.Linear(16, 1)

    def forward(self, features: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {"score": self.head((self.user(features["user"]) * self.item(features["item"])).relu()).sigmoid()}


def tiny_inputs(batch_size: int) -> tuple[Any]:
    return ({"user": torch.randn(batch_size, 8), "item": torch.randn(batch_size, 8)},)


def _seconds(model: Callable[..., object], args: tuple[Any], threads: int) -> float:
    torch.set_num_threads(threads)
    time.sleep(REST_S)  # until the other model's threads have stopped spinning
    for duration in WARM_S, TURN_S:
        calls, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < duration:
            model(*args)
            calls += 1
    return elapsed / calls


@torch.no_grad()
def main(recipe: str, name: str) -> float:
    import torchvision

    eager, args = (
        (Tiny(), tiny_inputs(1)) if name == "tiny" else (torchvision.models.resnet18(), (torch.randn(1, 3, 224, 224),))
    )
    best, usual_threads = runpy.run_path(recipe), torch.get_num_threads()
    fast = best["load"](None if list(Path(recipe).parent.glob("model.*")) else eager)
    sides = (eager.eval(), args, usual_threads), (fast, args, torch.get_num_threads())
    return median(_seconds(*sides[0]) / _seconds(*sides[1]) for _ in range(ROUNDS))


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
