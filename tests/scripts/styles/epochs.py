"""A classifier as tutorials write it: flags, a loader, and validation and a checkpoint after every epoch."""

import argparse
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(nn.Module):
    def __init__(self, dropout):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(dropout), nn.Flatten())
        self.head = nn.Linear(4 * 6 * 6, 3)

    def forward(self, images):
        return self.head(self.body(images))


def main():
    parser = argparse.ArgumentParser()
    for flag, default in {"epochs": 500, "batch-size": 8, "workers": 0, "lr": 0.05, "dropout": 0.0}.items():
        parser.add_argument(f"--{flag}", type=type(default), default=default)
    parser.add_argument("--wait-ms", type=float, default=0)
    parser.add_argument("--validation-ms", type=float, default=0)
    options = parser.parse_args()
    rows = TensorDataset(*torch.load("data/rows.pt"))
    loader = DataLoader(rows, options.batch_size, shuffle=True, num_workers=options.workers)
    model = Net(options.dropout)
    optimizer = torch.optim.SGD(model.parameters(), options.lr, momentum=0.9)
    for epoch in range(options.epochs):
        model.train()
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            time.sleep(options.wait_ms / 1000)
        model.eval()
        with torch.no_grad():
            accuracy = (model(rows.tensors[0]).argmax(1) == rows.tensors[1]).float().mean()
        time.sleep(options.validation_ms / 1000)
        print(f"epoch {epoch}: accuracy {accuracy:.2f}")
        torch.save(model.state_dict(), Path(__file__).resolve().parent / "checkpoint.pt")


if __name__ == "__main__":
    main()
