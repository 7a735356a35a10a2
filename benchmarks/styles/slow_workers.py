"""A worker takes 0.3 s to open the data, in every epoch. The flag is their number."""

import sys

import torch
from parts import Rows, mlp, train_on
from torch.utils.data import DataLoader

model = mlp()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(Rows(640, open_ms=300, wait_ms=0.2), 16, num_workers=int(sys.argv[1]))
for epoch in range(10_000):
    for batch, labels in loader:
        train_on(model, optimizer, batch, labels)
    print(epoch, flush=True)
