"""Loads the folder that `best` wrote for `Waiting`, and prints its largest error on new inputs."""

import runpy
import sys

import torch

from qualification.workloads import Waiting

if __name__ == "__main__":
    folder, device = sys.argv[1:]
    fast, model = runpy.run_path(f"{folder}/best.py")["load"](), Waiting().to(device)
    batches = [torch.randn(8, 64, device=device) for _ in range(3)]
    outputs = [fast(batch) for batch in batches]  # all before comparing, in case a call overwrites an earlier output
    print(max((output - model(batch)).abs().max().item() for output, batch in zip(outputs, batches, strict=True)))
