"""A model, and the functions that the manual's commands name."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(nn.Module):
    def __init__(self, width: int = 512) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(16, width), nn.Linear(width, 4)

    def forward(self, features: Tensor) -> Tensor:
        return self.head(gelu(self.hidden(features)))


def gelu(x: Tensor) -> Tensor:
    return nn.functional.gelu(x)


def gelu_by_hand(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.erf(x / 2**0.5))


def inputs(batch_size: int) -> dict[str, Tensor]:
    return {"features": torch.randn(batch_size, 16)}


def targets(batch_size: int) -> Tensor:
    return torch.randint(4, (batch_size,))


def accuracy(output: Tensor, targets: Tensor) -> Tensor:
    return (output.argmax(1) == targets).float().mean()


def data(batch_size: int, workers: int = 0) -> DataLoader[tuple[Tensor, ...]]:
    rows = TensorDataset(torch.randn(2048, 16), targets(2048))
    return DataLoader(rows, batch_size, shuffle=True, num_workers=workers)


def optimizer(model: nn.Module, fused: bool = False) -> torch.optim.Optimizer:
    weights, biases = ([p for p in model.parameters() if p.dim() == dim] for dim in (2, 1))
    groups: list[dict[str, object]] = [{"params": weights}, {"params": biases, "weight_decay": 0}]
    return torch.optim.AdamW(groups, fused=fused)


def step(
    model: nn.Module, batch: Tensor, targets: Tensor, optimizer: torch.optim.Optimizer, mark: Callable[[str], None]
) -> Tensor:
    loss = nn.functional.cross_entropy(model(batch), targets, label_smoothing=0.1)
    mark("forward")
    loss.backward()
    mark("backward")
    optimizer.step()
    optimizer.zero_grad()
    return loss
