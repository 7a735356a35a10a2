"""New inputs like given ones, for a check that needs inputs which the model has not seen."""

import torch

from runner.ways.structures import map_tensors
from runner.worker.data.source import Batch


def variation(tensor: torch.Tensor) -> torch.Tensor:
    """Resample a tensor's values. They stay in its range, which the model may need. Masks and counts are unchanged."""
    if tensor.layout != torch.strided or tensor.numel() < 2:
        return tensor
    if not tensor.is_floating_point():
        are_ids = tensor.dim() > 1 and not tensor.is_complex() and len(tensor.unique()) > 2
        return tensor.flatten()[torch.randint(tensor.numel(), tensor.shape)] if are_ids else tensor
    if not tensor.any():  # zeros are a placeholder, and would make every model agree
        return torch.randn_like(tensor, device="cpu").to(tensor.device)
    if torch.equal(tensor, tensor.round()):
        return tensor
    values = tensor.flatten()[torch.randint(tensor.numel(), tensor.shape)]
    if tensor.min() < 0 < tensor.max():
        values = values * (torch.randint(2, tensor.shape) * 2 - 1).to(tensor.device)
    return values


def padded(batch: Batch) -> Batch:
    """Pad each row of token ids with zeros from a random position on, and update the masks of the same shape."""
    shapes = [one.shape for one in batch.tensors if one.dtype in (torch.int64, torch.int32) and one.dim() == 2]
    if not shapes or shapes[0][1] < 2:
        return batch
    rows, length = shapes[0]
    is_padding = torch.arange(length) >= torch.randint(1, length, (rows, 1))

    def pad(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape != is_padding.shape or (tensor.is_floating_point() and not (tensor == 1).all()):
            return tensor
        marks_padding = tensor.dtype == torch.bool and not tensor[:, 0].any()  # as in torch's own layers
        return tensor.masked_fill(is_padding.to(tensor.device), marks_padding)

    return Batch(map_tensors(pad, batch.args), map_tensors(pad, batch.kwargs), batch.targets)
