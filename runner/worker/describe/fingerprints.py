"""Telling whether two builds made the same weights and inputs, and the same outputs from them."""

import ctypes
import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator

import torch

from runner.records.samples import Fingerprint, OutputSample
from runner.worker.check.error import in_pieces

SAMPLED_TENSORS = 16
VALUES_PER_TENSOR = 4
SAMPLED_OUTPUTS, OUTPUT_VALUES = 6, 96


def fingerprint(tensors: Iterable[torch.Tensor]) -> Fingerprint:
    plain = _plain(tensors)
    return Fingerprint(_sha256(plain), sample_values(plain))


def output_sample(series: dict[str, list[torch.Tensor]], is_random: bool) -> OutputSample:
    """Sample what a few calls have given in each place of their output."""
    present = {place: plain for place, tensors in series.items() if (plain := _plain(tensors))}
    chosen = dict(itertools.islice(present.items(), SAMPLED_OUTPUTS))
    found = {}
    for place, tensors in chosen.items():
        count = sum(one.numel() for one in tensors)
        places = torch.linspace(0, count - 1, min(count, OUTPUT_VALUES // len(chosen)), dtype=torch.float64).long()
        values, total = [], 0.0
        for piece in _finite_pieces(tensors):
            values += piece[places[(places >= 0) & (places < len(piece))]].tolist()
            places, total = places - len(piece), total + piece.abs().sum(dtype=torch.float64).item()
        values.append(total / count)  # the mean shows what the others pass over
        found[place] = Fingerprint(_sha256(tensors), [float(f"{value:.8g}") for value in values])
    return OutputSample(found, is_random)


def _finite_pieces(tensors: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    for tensor in tensors:
        for (piece,) in in_pieces(tensor.flatten()):
            yield (piece.abs() if piece.is_complex() else piece).double().nan_to_num(0, 0, 0)


def random_state() -> list[torch.Tensor]:
    if torch.cuda.is_initialized():
        return [torch.get_rng_state(), torch.cuda.get_rng_state()]
    return [torch.get_rng_state()]


def has_drawn_since(state: list[torch.Tensor]) -> bool:
    return not all(map(torch.equal, state, random_state()))


def _sha256(tensors: list[torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        dense = tensor.detach().cpu().contiguous()
        digest.update(f"{dense.dtype}{list(dense.shape)}".encode())
        digest.update((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr()))
    return digest.hexdigest()


def sample_values(tensors: Iterable[torch.Tensor]) -> list[float]:
    """A few values, from tensors spread over the whole model."""
    plain = _plain(tensors)
    values: list[float] = []
    for tensor in plain[:: max(1, math.ceil(len(plain) / SAMPLED_TENSORS))]:
        flat = tensor.detach().flatten()
        values += flat[:: math.ceil(len(flat) / VALUES_PER_TENSOR)].tolist()
    return [float(abs(value) if isinstance(value, complex) else value) for value in values if math.isfinite(abs(value))]


def sample_weights(model: torch.nn.Module) -> list[float]:
    """A few values of every weight, since one head may be all that differs.

    A pooler is left out: transformers gives a random one to a model that was saved without, and so does not use it.
    """
    named = ((name, one) for name, one in model.named_parameters() if not torch.nn.parameter.is_lazy(one))
    takes_text = getattr(model, "main_input_name", None) == "input_ids"
    used = (one for name, one in named if not (takes_text and name.startswith("pooler.")))
    return [value for weight in used for value in sample_values([weight])]


def _plain(tensors: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [t for t in tensors if t.layout == torch.strided and t.numel() and not (t.is_quantized or t.is_meta)]
