"""It only predicts, with a loader for each file. The flag is the number of workers."""

import sys

import torch
from parts import Rows, mlp
from torch.utils.data import DataLoader

model = mlp(1536).eval()
with torch.no_grad():
    for file in range(10_000):
        loader = DataLoader(Rows(2560, sums=5000), 64, num_workers=int(sys.argv[1]))
        print(file, sum(model(batch).sum().item() for batch, _ in loader), flush=True)
