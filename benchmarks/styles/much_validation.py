"""Validation takes a third of an epoch, and gains nothing from the flag: a fused optimizer."""

import sys

import torch
from parts import Rows, mlp, train_on, validate
from torch.utils.data import DataLoader

model = mlp()
optimizer = torch.optim.Adam(model.parameters(), fused=sys.argv[1] == "1")
training, held_out = DataLoader(Rows(800), 16, shuffle=True), DataLoader(Rows(6000), 64)
for epoch in range(10_000):
    for batch, labels in training:
        train_on(model, optimizer, batch, labels)
    print(epoch, validate(model, held_out), flush=True)
