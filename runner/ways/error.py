"""The one measure of how far a result is from the expected one. It takes tensors or NumPy arrays."""

import math
from collections.abc import Sequence
from typing import Any

from .structures import is_array, is_tensor, leaves

LARGEST_FINITE = 1e30  # stands for a NaN, or an infinity, in the wrong place


def relative_gaps(actual: Any, expected: Any, size: float, noise: float = 0) -> Any:
    """Each element's difference beyond `noise`, as a share of that element, or of `size` if the element is smaller."""
    scale = abs(expected)
    found = (abs(actual - expected) - noise).clip(min=0) / scale.clip(min=size)
    if found.sum() < math.inf:  # there is no NaN and no infinity to take care of
        return found
    scale[~(scale < math.inf)] = 0
    return (gaps(actual, expected) - noise).clip(min=0) / scale.clip(min=size)


def gaps(actual: Any, expected: Any) -> Any:
    """Each element's absolute difference. A NaN or an infinity is infinitely far from all but itself."""
    found = abs(actual - expected)
    found[found != found] = math.inf
    are_both_nan = (actual != actual) & (expected != expected)
    found[(actual == expected) | are_both_nan] = 0
    return found


def largest_gap(output: Any, wanted: Sequence[Any], sizes: Sequence[float]) -> float:
    """The largest relative gap in an output, given the ordinary size of each tensor. Infinite if the shapes differ."""
    found = [leaf for _, leaf in leaves(output) if is_tensor(leaf) or is_array(leaf)]
    if [tuple(one.shape) for one in found] != [tuple(one.shape) for one in wanted]:
        return math.inf
    largest = 0.0
    for got, expected, size in zip(found, wanted, sizes, strict=True):
        if is_tensor(got):
            got = got.numpy(force=True) if is_array(expected) else got.detach()
        errors = relative_gaps(as_floats(got), as_floats(expected), size)
        if len(errors):
            largest = max(largest, float(errors.max()))
    return min(largest, LARGEST_FINITE)


def as_floats(values: Any) -> Any:
    """The values in one row, in a type that has at least float32's range."""
    if is_array(values):
        return values.reshape(-1).astype("complex128" if values.dtype.kind == "c" else "float64")
    is_wide = values.is_complex() or (values.is_floating_point() and values.itemsize == 8)
    return values.reshape(-1) if is_wide else values.reshape(-1).float()
