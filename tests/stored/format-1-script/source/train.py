"""An ordinary training script, which knows nothing of the runner: a small convolutional network on random images."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--workers", type=int, default=0)
options = parser.parse_args()

images = TensorDataset(torch.randn(4096, 3, 32, 32), torch.randint(10, (4096,)))
loader = DataLoader(images, options.batch_size, shuffle=True, num_workers=options.workers)
blocks = [
    nn.Sequential(nn.Conv2d(a, b, 3), nn.BatchNorm2d(b), nn.GELU(), nn.MaxPool2d(2)) for a, b in ((3, 16), (16, 32))
]
model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 6 * 6, 10))
optimizer = torch.optim.AdamW(model.parameters())

for epoch in range(options.epochs):
    for batch, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(batch), labels)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
