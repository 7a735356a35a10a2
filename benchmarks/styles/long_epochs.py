"""No epoch ends while it is measured, and validation is a tenth of one. The flag is the number of workers."""

import sys

import torch
from parts import Rows, mlp, train_on, validate
from torch.utils.data import DataLoader

model = mlp()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
options = {"batch_size": 16, "num_workers": int(sys.argv[1])}
training, held_out = (DataLoader(Rows(count, open_ms=500, wait_ms=0.1), **options) for count in (48_000, 8000))
for epoch in range(10_000):
    for batch, labels in training:
        train_on(model, optimizer, batch, labels)
    print(epoch, validate(model, held_out), flush=True)
