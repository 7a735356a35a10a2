"""Training and validation both have workers. The flag keeps them from epoch to epoch."""

import sys

import torch
from parts import Rows, mlp, train_on, validate
from torch.utils.data import DataLoader

model, options = mlp(), {"num_workers": 1, "persistent_workers": sys.argv[1] == "1"}
optimizer = torch.optim.AdamW(model.parameters())
training, held_out = (DataLoader(Rows(count, open_ms=50, sums=3000), 32, **options) for count in (1600, 320))
for epoch in range(10_000):
    for batch, labels in training:
        train_on(model, optimizer, batch, labels)
    print(epoch, validate(model, held_out), flush=True)
