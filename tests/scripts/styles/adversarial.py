"""Two networks with an optimizer each."""

import torch
from torch import nn


class Forger(nn.Linear):
    pass


class Critic(nn.Linear):
    pass


forger, critic = Forger(4, 8), Critic(8, 1)
forging, judging = torch.optim.Adam(forger.parameters()), torch.optim.SGD(critic.parameters(), 0.01)
while True:
    for _ in range(2):
        judging.zero_grad()
        (critic(forger(torch.randn(16, 4)).detach()).tanh().mean() - critic(torch.ones(16, 8)).tanh().mean()).backward()
        judging.step()
    forging.zero_grad()
    (1 - critic(forger(torch.randn(16, 4))).tanh()).mean().backward()
    forging.step()
