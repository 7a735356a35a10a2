"""No optimizer, and a slow log every 20 steps. The flag updates all weights in one call."""

import sys
import time

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(30)))
weights = list(model.parameters())
for step in range(1, 10**7):
    model.zero_grad()
    model(torch.randn(16, 64)).square().mean().backward()
    with torch.no_grad():
        if sys.argv[1] == "1":
            torch._foreach_add_(weights, [weight.grad for weight in weights], alpha=-0.01)
        else:
            for weight in weights:
                weight.copy_(weight - 0.01 * weight.grad)
    if step % 20 == 0:
        time.sleep(0.01)
    if step % 200 == 0:
        print(step, flush=True)
