"""A loop over iterations with no loader: accumulation, a warm-up from 0, and a scaler that overflows now and then."""

import sys

import torch
from torch import nn

model = nn.Sequential(nn.Embedding(50, 16), nn.LayerNorm(16), nn.Linear(16, 50))
optimizer = torch.optim.AdamW(model.parameters(), fused="--fused" in sys.argv or None)
scaler, tokens = torch.amp.GradScaler("cpu"), torch.randint(50, (1000,))
for iteration in range(100_000):
    optimizer.param_groups[0]["lr"] = 1e-3 * min(1, iteration / 5)
    for _ in range(3):
        at = torch.randint(999, (4,))
        with torch.autocast("cpu", enabled="--amp" in sys.argv):
            loss = nn.functional.cross_entropy(model(tokens[at]), tokens[at + 1]) / 3
        scaler.scale(loss).backward()
    if iteration % 10 == 6:
        model[2].bias.grad.fill_(float("inf"))
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
