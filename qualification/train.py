"""A training script that runs on the device that its argument names."""

import sys

import torch
from torch import nn

if __name__ == "__main__":
    device = sys.argv[1]
    layers = (
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.GELU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    )
    model = nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(100_000):
        images, labels = torch.randn(32, 3, 32, 32), torch.randint(10, (32,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
        optimizer.step()
