"""How far two sets of results are apart."""

import math
from dataclasses import dataclass

import torch

from runner.worker.task import Observation
from runner.worker.tensors import leaves

Snapshot = dict[str, dict[str, torch.Tensor]]  # by kind, then by name

# A gradient that is zero in theory (a bias before BatchNorm) is all rounding, so its own size is no yardstick.
SMALLEST_GRADIENT_SCALE = 0.01


@dataclass(frozen=True, order=True)
class Difference:
    error: float = 0.0  # the largest, as a share of the tensor's largest value
    where: str = ""


def snapshot(observation: Observation) -> Snapshot:
    """Copies, since the next call may write over gradients, buffers and even outputs."""
    return {
        kind: {
            name: leaf.detach().to_dense().clone() if isinstance(leaf, torch.Tensor) else torch.tensor(leaf)
            for name, leaf in leaves(values)
            if isinstance(leaf, torch.Tensor | float | int)
        }
        for kind, values in observation.items()
    }


def largest_difference(actual: Snapshot, expected: Snapshot) -> Difference:
    return max(differences(actual, expected), default=Difference())


def differences(actual: Snapshot, expected: Snapshot) -> list[Difference]:
    found = []
    for kind, wanted in expected.items():
        pairs = _pair(kind, actual[kind], wanted)
        if pairs is None:
            return [Difference(math.inf, f"the number of {kind}")]
        scales = {name: _magnitude(tensor) for name, (_, tensor) in pairs.items()}
        floor = SMALLEST_GRADIENT_SCALE * max(scales.values(), default=0) if kind == "gradients" else 0
        found += [Difference(_error(*pair, max(scales[name], floor)), kind + name) for name, pair in pairs.items()]
    return found


def squared_distance(actual: Snapshot, expected: Snapshot) -> float:
    return sum(min(difference.error, 1e6) ** 2 for difference in differences(actual, expected))


def _pair(
    kind: str, actual: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]
) -> dict[str, tuple[torch.Tensor, torch.Tensor]] | None:
    # A mode may drop buffers that nothing reads, or a second name of a shared weight.
    if actual.keys() == expected.keys() or kind != "outputs":
        return {name: (actual[name], tensor) for name, tensor in expected.items() if name in actual}
    # Scripted code returns the same tensors in other containers: a tuple for a dataclass, say.
    if len(actual) == len(expected):
        return {name: (got, wanted) for got, (name, wanted) in zip(actual.values(), expected.items(), strict=True)}
    return None


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.dequantize() if tensor.is_quantized else tensor
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor if tensor.dtype in (torch.float32, torch.float64) else tensor.cpu().double()


def _magnitude(tensor: torch.Tensor) -> float:
    return _widened(tensor).nan_to_num(0, 0, 0).abs().max().item() if tensor.numel() else 0.0


def _error(actual: torch.Tensor, expected: torch.Tensor, scale: float) -> float:
    if actual.shape != expected.shape:
        return math.inf
    actual = actual.to(expected.device)
    if actual.dtype == expected.dtype and torch.equal(actual, expected):
        return 0.0
    if not (expected.is_floating_point() or expected.is_complex()):
        return (actual != expected).float().mean().item()  # ids and masks: the share that differs
    actual, expected = _widened(actual).cpu(), _widened(expected).cpu()
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    gap = (actual - expected).abs().masked_fill(same, 0).nan_to_num(math.inf, math.inf).max().item()
    return gap / (scale or 1.0)
