"""Two networks with an optimizer each, and samples after an epoch. The flag fuses the optimizers."""

import sys

import torch
from parts import Rows, mlp
from torch.utils.data import DataLoader

generator, critic = torch.nn.Sequential(mlp(512), torch.nn.Linear(4, 64)), mlp(512)
for_generator, for_critic = (
    torch.optim.Adam(one.parameters(), fused=sys.argv[1] == "1") for one in (generator, critic)
)
softplus = torch.nn.functional.softplus
for epoch in range(10_000):
    for real, _ in DataLoader(Rows(960), 16):
        fake = generator(torch.randn(16, 64))
        for_critic.zero_grad()
        (softplus(critic(fake.detach())) + softplus(-critic(real))).mean().backward()
        for_critic.step()
        for_generator.zero_grad()
        softplus(-critic(fake)).mean().backward()
        for_generator.step()
    with torch.no_grad():
        print(epoch, generator(torch.randn(8000, 64)).std().item(), flush=True)
