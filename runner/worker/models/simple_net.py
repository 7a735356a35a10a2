"""Three linear layers."""

import torch
from torch import nn

from runner.worker.data.source import Batch, Source


def load() -> Source:
    model = nn.Sequential(nn.Linear(10, 50), nn.ReLU(), nn.Linear(50, 20), nn.ReLU(), nn.Linear(20, 5))
    return Source(model, lambda size: Batch.of(torch.randn(size, 10), torch.randn(size, 5)), nn.functional.mse_loss)
