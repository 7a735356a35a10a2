"""`python plain_recipe.py best.py`: the speedup of that recipe for `resnet18`, timed without the runner."""

import runpy
import sys
import time
from collections.abc import Callable
from statistics import median

import torch
import torchvision

ROUNDS, CALLS = 40, 6


def _seconds(model: Callable[[torch.Tensor], object], image: torch.Tensor) -> float:
    model(image)  # the other model's threads go to sleep meanwhile
    started = time.perf_counter()
    for _ in range(CALLS):
        model(image)
    return time.perf_counter() - started


def main(recipe: str) -> float:
    image = torch.randn(1, 3, 224, 224)
    eager = torch.no_grad()(torchvision.models.resnet18().eval().forward)
    fast = runpy.run_path(recipe)["prepare"](torchvision.models.resnet18(), image)
    return median(_seconds(eager, image) / _seconds(fast, image) for _ in range(ROUNDS))


if __name__ == "__main__":
    print(main(sys.argv[1]))
