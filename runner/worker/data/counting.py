"""How much work a batch is: its rows, its tokens and its elements."""

from collections import Counter
from collections.abc import Iterable

import torch

from runner.ways.arguments import nodes
from runner.ways.structures import tensors
from runner.worker.data.source import Batch


def extents(batch: Batch) -> dict[str, int]:
    """Return each length that could be the batch's number of rows, keyed by where it is, the likeliest first."""
    found = [(path, one) for path, one in nodes(batch.inputs, "", set()) if path.count("[") > 1]
    shapes = {path: one.shape for path, one in found if isinstance(one, torch.Tensor) and not one.is_nested}
    return {
        **{f"{path} 0": shape[0] for path, shape in shapes.items() if shape},
        **{path: len(one) for path, one in found if isinstance(one, list | tuple)},  # images of their own sizes
        **{f"{path} 1": shape[1] for path, shape in shapes.items() if len(shape) > 1},  # time-major inputs
    }


def where_rows_are(batches: Iterable[dict[str, int]], batch_size: int) -> str | None:
    """Return the key of `extents` whose length is `batch_size` in at least half the batches, or else the first key."""
    found = list(batches)
    hits = Counter(place for one in found for place, size in one.items() if size == batch_size)
    return next((place for place in found[0] if 2 * hits[place] >= len(found)), next(iter(found[0]), None))


def token_mask(batch: Batch) -> torch.Tensor | None:
    """Return a mask that is True for real tokens and False for padding. None if the batch has no known token ids."""
    named = batch.kwargs or next((one for one in batch.args if hasattr(one, "items")), {})
    matrices = {name: one for name, one in named.items() if isinstance(one, torch.Tensor) and one.dim() == 2}
    ids = next((one for one in matrices.values() if one.dtype in (torch.int32, torch.int64)), None)
    for name, tensor in matrices.items():
        if ids is not None and tensor.shape == ids.shape and (name in ("attention_mask", "mask") or "padding" in name):
            return tensor == 0 if "padding" in name else tensor != 0
    return torch.ones_like(matrices["input_ids"], dtype=torch.bool) if "input_ids" in matrices else None


def elements(batch: Batch) -> int:
    return sum(tensor.numel() for tensor in tensors(batch.inputs))
