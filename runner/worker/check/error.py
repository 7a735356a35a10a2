"""The error between two tensors, which no huge, infinite or tiny value elsewhere in them can hide."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch

from runner.ways.error import largest_gap, relative_gaps

QUANTILE = 0.9
SAMPLE, MOST_LOOKED_AT = 10_000, 2**21
PIECE_VALUES = 2**18
SMALLEST_CUT = 10.0  # values up to here are never taken for a mask
GAP = 32  # a range of magnitudes this wide must be nearly empty to set huge values apart
FEWEST_BELOW_GAP = 3
FILL_SHARE = 0.05
KINDS_APART, SMALLEST_KIND = 8, 1e-6  # a smaller column holds only rounding error
LOST_IN_ROUNDING = 1e-7  # beside the largest value


def ordinary_size(tensors: list[torch.Tensor]) -> float:
    """The magnitude that nine in ten of the ordinary values stay below, or 0 if there are none.

    Zeros, infinities, a fill value, and huge or tiny values are not ordinary, even where they are the majority.
    """
    sizes = _without_huge(_magnitudes(tensors))
    while len(sizes):
        sample = sizes[sizes > LOST_IN_ROUNDING * sizes.max()]
        if len(sample) > SAMPLE:
            sample = sample[torch.randint(len(sample), (SAMPLE,), generator=torch.Generator().manual_seed(0))]
        size = sample.kthvalue(math.ceil(QUANTILE * len(sample))).values
        repeats = int((sample == size).sum())
        if repeats < max(2, FILL_SHARE * len(sample)) or sizes.min() == size:
            return size.item()
        sizes = sizes[sizes < size]
    return 0.0


def _magnitudes(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Those that are finite and not zero. Of very many, a random choice, unless that finds only a few."""
    flat = [as_real(tensor).flatten() for tensor in tensors]
    if (count := sum(map(len, flat))) > MOST_LOOKED_AT:
        generator, step = torch.Generator().manual_seed(0), math.ceil(count / MOST_LOOKED_AT)
        draw = functools.partial(torch.randint, generator=generator)
        chosen = _magnitudes([one[draw(len(one), (len(one) // step,))] for one in flat if len(one)])
        if len(chosen) >= SAMPLE:
            return chosen
    sizes = torch.cat([torch.empty(0), *flat]).abs()
    return sizes[(sizes > 0) & (sizes < math.inf)]


def sizes_by_column(tensors: list[torch.Tensor], size: float) -> torch.Tensor | float:
    """The scale of each element: `size`, or less in columns that are all far smaller, like scores beside pixels.

    A column is a place along any dimension but the first. The result broadcasts to each of the tensors.
    """
    tensors = [one for one in tensors if one.is_floating_point() and one.numel()]
    if len({one.dim() for one in tensors}) != 1:
        return size
    found, dimensions = torch.tensor(size), range(tensors[0].dim())
    for axis in dimensions[1:]:
        if len({one.shape[axis] for one in tensors}) == 1:
            others = [other for other in dimensions if other != axis]
            largest = torch.stack([_largest_finite(one, others) for one in tensors]).amax(0)
            scales = _scales_of_kinds(largest.flatten(), size)
            if scales.min() < size:
                found = torch.minimum(found, scales.view_as(largest))
    return found if found.dim() else size


def _largest_finite(tensor: torch.Tensor, dimensions: list[int]) -> torch.Tensor:
    largest = torch.maximum(tensor.amax(dimensions, keepdim=True), -tensor.amin(dimensions, keepdim=True)).float()
    if largest.isfinite().all():  # which needed no copy
        return largest
    return tensor.float().abs().nan_to_num(0, 0).amax(dimensions, keepdim=True)


def _scales_of_kinds(largest: torch.Tensor, size: float) -> torch.Tensor:
    """Sort columns into kinds at wide gaps between their largest values. A kind's largest value is its scale."""
    ordered = largest[largest > SMALLEST_KIND * size].sort().values
    tops = ordered[:-1][ordered[1:] > KINDS_APART * ordered[:-1]]
    scales = torch.cat([tops.clamp_max(size), torch.tensor([size])])[torch.searchsorted(tops, largest)]
    return scales.where(largest > SMALLEST_KIND * size, size)


def relative_errors(actual: torch.Tensor, expected: torch.Tensor, size: Any, noise: float = 0) -> torch.Tensor:
    """Each element's difference beyond `noise`, as a share of that element, or of `size` if the element is smaller."""
    tiny = max((torch.finfo(t.dtype).tiny for t in (actual, expected) if is_inexact(t)), default=0)  # no subnormals
    size = size.clamp_min(tiny) if isinstance(size, torch.Tensor) else max(size, tiny)
    return relative_gaps(as_real(actual), as_real(expected), size, noise)


def largest_errors(actual: torch.Tensor, expected: torch.Tensor, size: Any, noise: float = 0) -> Iterator[float]:
    """The largest of `relative_errors` in each piece of the tensors."""
    sizes = size.expand(expected.shape) if isinstance(size, torch.Tensor) else None
    for got, wanted, *own in in_pieces(actual, expected, *([] if sizes is None else [sizes])):
        yield relative_errors(got, wanted, own[0] if own else size, noise).max().item()


def in_pieces(*alike: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    """Cut tensors of one shape into pieces that fit a cache. A language model's output can take gigabytes."""
    first = alike[0]
    if first.numel() <= PIECE_VALUES:
        yield alike
    elif len(first) == 1:
        yield from in_pieces(*(one[0] for one in alike))
    else:
        rows = max(1, PIECE_VALUES // first[0].numel())
        for piece in zip(*(one.split(rows) for one in alike), strict=True):
            yield from in_pieces(*piece)


def largest_error(output: Any, wanted: list[torch.Tensor]) -> float:
    """The largest relative error among an output's tensors, as a handed-over folder finds it on its sample."""
    return largest_gap(output, wanted, ordinary_sizes(wanted))


def ordinary_sizes(tensors: list[torch.Tensor]) -> list[float]:
    return [ordinary_size([tensor]) or 1.0 for tensor in tensors]


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _without_huge(sizes: torch.Tensor) -> torch.Tensor:
    """Drop huge values, such as masks: those that a nearly empty range of magnitudes separates from the rest."""
    cut, largest = SMALLEST_CUT, sizes.max().item() if len(sizes) else 0
    while cut < largest:
        below = sizes[sizes <= cut]
        within_gap = int((sizes <= GAP * cut).sum()) - len(below)
        if len(below) >= max(FEWEST_BELOW_GAP, 2 * within_gap) and largest > GAP * below.max():
            return below
        cut *= 10
    return sizes
