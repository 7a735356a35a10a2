"""A small image classifier that computes its loss inside `forward`."""

import torch
from torch import nn

from runner.worker.data.source import Batch, Source

CLASSES = 8


class ConvNet(nn.Module):
    def __init__(self, image_size: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for channels_in, channels_out in (3, 64), (64, 64), (64, 32):
            layers += nn.Conv2d(channels_in, channels_out, 3, padding=1), nn.BatchNorm2d(channels_out), nn.ReLU()
        self.features = nn.Sequential(*layers, nn.AvgPool2d(2), nn.BatchNorm2d(32), nn.ReLU(), nn.Flatten())
        self.classifier = nn.Sequential(
            nn.Linear(32 * (image_size // 2) ** 2, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, CLASSES)
        )

    def forward(self, x: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.classifier(self.features(x)), target)


def load(image_size: int) -> Source:
    def batch(size: int) -> Batch:
        return Batch.of((torch.randn(size, 3, image_size, image_size), torch.randint(CLASSES, (size,))))

    return Source(ConvNet(image_size), batch)
