"""Telling whether two builds made the same weights and inputs."""

import ctypes
import hashlib
import math
from collections.abc import Iterable

import torch

from runner.records.samples import Fingerprint

SAMPLED_TENSORS = 16
VALUES_PER_TENSOR = 4


def fingerprint(tensors: Iterable[torch.Tensor]) -> Fingerprint:
    plain = _plain(tensors)
    digest = hashlib.sha256()
    for tensor in plain:
        dense = tensor.detach().cpu().contiguous()
        digest.update(f"{dense.dtype}{list(dense.shape)}".encode())
        digest.update((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
    return Fingerprint(digest.hexdigest(), sample_values(plain))


def sample_values(tensors: Iterable[torch.Tensor]) -> list[float]:
    """A few values, from tensors spread over the whole model."""
    plain = _plain(tensors)
    values: list[float] = []
    for tensor in plain[:: max(1, math.ceil(len(plain) / SAMPLED_TENSORS))]:
        flat = tensor.detach().flatten()
        values += flat[:: math.ceil(len(flat) / VALUES_PER_TENSOR)].tolist()
    return [float(abs(value) if isinstance(value, complex) else value) for value in values if math.isfinite(abs(value))]


def sample_weights(model: torch.nn.Module) -> list[float]:
    return sample_values(weight for weight in model.parameters() if not torch.nn.parameter.is_lazy(weight))


def _plain(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [t for t in tensors if t.layout == torch.strided and t.numel() and not (t.is_quantized or t.is_meta)]
