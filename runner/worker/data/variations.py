"""New inputs like given ones, for a check that needs inputs which the model has not seen."""

import torch


def variation(tensor: torch.Tensor) -> torch.Tensor:
    """Resample a tensor's values. They stay in its range, which the model may need. Ids and masks are unchanged."""
    if not tensor.is_floating_point() or tensor.layout != torch.strided or tensor.numel() < 2:
        return tensor
    if not tensor.any():  # zeros are a placeholder, and would make every model agree
        return torch.randn_like(tensor, device="cpu").to(tensor.device)
    if torch.equal(tensor, tensor.round()):
        return tensor
    values = tensor.flatten()[torch.randint(tensor.numel(), tensor.shape)]
    if tensor.min() < 0 < tensor.max():
        values = values * (torch.randint(2, tensor.shape) * 2 - 1).to(tensor.device)
    return values
