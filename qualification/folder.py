"""Loads a folder that `best` has left for `Waiting`, and prints its largest error on inputs that it has not had."""

import runpy
import sys

import torch

from qualification.workloads import Waiting

if __name__ == "__main__":
    folder, device = sys.argv[1:]
    fast, model = runpy.run_path(f"{folder}/best.py")["load"](), Waiting().to(device)
    batches = [torch.randn(8, 64, device=device) for _ in range(3)]
    outputs = [fast(batch) for batch in batches]  # all first, so that one that is written over shows
    print(max((output - model(batch)).abs().max().item() for output, batch in zip(outputs, batches, strict=True)))
