"""It counts iterations, and saves every 100th. The flag makes that every tenth."""

import sys

import torch
from parts import mlp, train_on

model, every = mlp(1024), 10 if sys.argv[1] == "1" else 100
optimizer = torch.optim.Adam(model.parameters(), fused=True)
for step in range(1, 10**7):
    batch = torch.randn(16, 64)
    train_on(model, optimizer, batch, batch[:, :4].argmax(1))
    if step % every == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")
    if step % 100 == 0:
        print(step, flush=True)
