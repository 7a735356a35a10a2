"""Returns boxes in a class of its own. Under torch.compile they are deliberately shifted, standing in for a fault."""

import torch
from torch import nn


class Boxes:
    def __init__(self, corners):
        self.corners = corners


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.where, self.what = nn.Linear(8, 4), nn.Linear(8, 3)

    def forward(self, features):
        shift = 100.0 if torch.compiler.is_compiling() else 0.0
        return {"scores": self.what(features), "boxes": Boxes(self.where(features) + shift)}


def build():
    return Detector()


def inputs(batch_size):
    return torch.randn(batch_size, 8)
