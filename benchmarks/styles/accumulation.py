"""It accumulates gradients, and validates in float32 every third epoch. The flag is its own autocast."""

import sys

import torch
from parts import Rows, mlp, validate
from torch.utils.data import DataLoader

model = mlp(1024)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
training, held_out = DataLoader(Rows(4096), 128, shuffle=True), DataLoader(Rows(12_000), 256)
for epoch in range(1, 10_000):
    for number, (batch, labels) in enumerate(training, 1):
        with torch.autocast("cpu", torch.bfloat16, enabled=sys.argv[1] == "1"):
            loss = torch.nn.functional.cross_entropy(model(batch), labels)
        loss.backward()
        if number % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()
    if epoch % 3 == 0:
        print(epoch, validate(model, held_out), flush=True)
