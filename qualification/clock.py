"""Prints the milliseconds of the same kernels by our clock, by CUDA events, and by a clock that does not wait."""

import json
import sys

import torch

from runner.worker.timing.clock import clock_for

if __name__ == "__main__":
    matrix = torch.randn(8192, 8192, device=sys.argv[1])
    torch.cuda.set_device(matrix.device)
    clock = clock_for(matrix.device)
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    matrix.mm(matrix)
    start = clock.read()
    first.record()
    for _ in range(10):
        matrix.mm(matrix)
    last.record()
    launched = clock.unsynchronized()
    print(json.dumps([(clock.read() - start) / 1e6, first.elapsed_time(last), (launched - start) / 1e6]))
