"""A small regression whose target is each row's 4-norm."""

import torch
from torch import nn

from runner.worker.data.source import Batch, Source


def load() -> Source:
    model = nn.Sequential(nn.Linear(5, 20), nn.CELU(), nn.Linear(20, 20), nn.CELU(), nn.Linear(20, 1))
    return Source(model, _batch, nn.functional.mse_loss)


def _batch(size: int) -> Batch:
    rows = torch.randn(size, 5)
    # Without keepdim, the loss would broadcast to size × size.
    return Batch.of(rows, torch.linalg.vector_norm(rows, ord=4, dim=1, keepdim=True))
