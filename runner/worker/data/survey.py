"""One pass over an epoch of the user's data: the shapes that occur, and the batches that stand for all."""

import itertools
import math
import random
import re
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from runner.records.errors import UserError
from runner.records.samples import Epoch
from runner.ways.structures import PLAIN, leaves
from runner.worker.data import counting
from runner.worker.data.feed import GOLDEN_RATIO
from runner.worker.data.source import Batch

MOST_BATCHES, LONGEST_S = 10_000, 10
CHECKED_BATCHES, MOST_KINDS = 16, 32
CALIBRATION_ROWS, CALIBRATION_SHARE = 64, 0.2  # calibrate on this many rows, and at most this share of the epoch
KEPT_BYTES, FEWEST_KEPT = 512 * 2**20, 3

Shapes = list[list[int]]  # of a batch's input tensors


@dataclass(frozen=True)
class Survey:
    """What one pass over an epoch found. Batches are named by their index in the epoch."""

    epoch: Epoch
    by_size: list[int]  # the smallest first; without a last batch that has fewer rows
    example: int
    checked: list[int]
    required: int  # how many batches at the start of `checked` cover every kind of batch, or else the extremes
    calibration: list[int]
    unevaluated: list[int]  # the batches that the metric leaves out, if there are more rows than it takes
    shapes: list[Shapes]  # the example's, and all others that its structure occurs with
    rows_at: str | None  # one of `counting.extents`
    rows: list[int]  # of each batch

    @property
    def varies(self) -> bool:
        return self.epoch.kinds > 1

    @property
    def kept(self) -> set[int]:
        return {self.example, *self.checked, *self.calibration}


@dataclass(frozen=True)
class _Seen:
    structure: tuple[Any, ...]
    shapes: tuple[tuple[int, ...], ...]
    extents: dict[str, int]
    elements: int
    bytes: int

    @classmethod
    def of(cls, batch: Batch) -> "_Seen":
        """Summarize a batch. Plain values, such as flags and names, count as structure unless each row has its own."""
        tensors = [tensor for tensor in batch.tensors if not tensor.is_nested]
        structure = tuple(
            (path, one.dim() if isinstance(one, torch.Tensor) else one)
            for path, one in leaves(batch.inputs)
            if isinstance(one, torch.Tensor) or (isinstance(one, PLAIN) and not re.search(r"\].+\[\d+\]$", path))
        )
        size = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        shapes = tuple(tuple(tensor.shape) for tensor in tensors)
        return cls(structure, shapes, counting.extents(batch), counting.elements(batch), size)

    @property
    def kind(self) -> tuple[Any, ...]:
        return self.structure, self.shapes


def survey(
    batches: Iterable[Batch], batch_size: int, evaluated_rows: int, reach: int | None = None, generates: bool = False
) -> Survey:
    """Scan an epoch, and choose the batches to time, check and calibrate on.

    The scan ends after `reach` batches or, if that is None, after `LONGEST_S` seconds or `MOST_BATCHES` batches.
    A model that `generates` meets many lengths in every step, so the extremes are enough to check it.
    """
    seen: list[_Seen] = []
    deadline, is_whole = math.inf if reach else time.monotonic() + LONGEST_S, True
    for batch in batches:
        if len(seen) == (reach or MOST_BATCHES) or (len(seen) > CHECKED_BATCHES and time.monotonic() > deadline):
            is_whole = False
            break
        seen.append(_Seen.of(batch))
    if not seen:
        raise UserError("model.data gives no batches; is the data set smaller than batch_size?")
    rows_at = counting.where_rows_are((one.extents for one in seen), batch_size)
    rows = [one.extents.get(rows_at or "", 0) for one in seen]
    if is_whole and len(set(rows[:-1])) == 1 and rows[-1] < rows[0]:
        seen.pop()  # a smaller last batch would be a shorter step, and would cause a recompile
    by_size = sorted(range(len(seen)), key=lambda index: seen[index].elements)
    usual = Counter(one.structure for one in seen).most_common(1)[0][0]
    alike = [index for index in by_size if seen[index].structure == usual]
    kinds = len({one.kind for one in seen})
    example = alike[len(alike) // 2] if kinds > 1 else 0
    others = random.Random(0).sample([index for index in by_size if index != example], len(seen) - 1)
    has_few_kinds = kinds <= MOST_KINDS and not generates
    required = _one_of_each_kind(seen, others, example) if has_few_kinds else _extremes(seen, alike, by_size)
    affordable = FEWEST_KEPT if generates else max(FEWEST_KEPT, KEPT_BYTES // max(1, seen[example].bytes))
    checked = list(dict.fromkeys([*required, *others]))[: max(len(required), min(CHECKED_BATCHES, affordable))]

    unevaluated = _beyond_an_even_sample(rows, evaluated_rows)
    spare = sorted((index for index in others if index not in checked), key=lambda index: index not in unevaluated)
    wanted = min(math.ceil(CALIBRATION_ROWS / max(1, rows[example])), affordable, int(CALIBRATION_SHARE * len(seen)))
    shapes = dict.fromkeys(seen[index].shapes for index in (example, *alike))
    return Survey(
        Epoch(len(seen), is_whole, kinds, fmean(one.elements for one in seen)),
        by_size,
        example,
        checked or [example],
        len(required),
        spare[:wanted] or [example],
        sorted(unevaluated),
        [[list(shape) for shape in one] for one in shapes],
        rows_at,
        rows,
    )


def _beyond_an_even_sample(rows: list[int], wanted: int) -> set[int]:
    """Return the batches outside an evenly spread sample of `wanted` rows. Epochs may be sorted by class or length."""
    order = sorted(range(len(rows)), key=lambda index: index * GOLDEN_RATIO % 1)
    starts = itertools.accumulate((max(1, rows[index]) for index in order), initial=0)
    return {index for index, start in zip(order, starts, strict=False) if start >= wanted}


def _one_of_each_kind(seen: list[_Seen], indices: list[int], example: int) -> list[int]:
    return list({seen[index].kind: index for index in indices if seen[index].kind != seen[example].kind}.values())


def _extremes(seen: list[_Seen], alike: list[int], by_size: list[int]) -> list[int]:
    """Pick the smallest and largest batches, overall and in each dimension, then one of each other structure."""
    found = [by_size[0], by_size[-1]]
    for sizes in zip(*(itertools.chain(*seen[index].shapes) for index in alike), strict=True):
        found += [alike[sizes.index(end(sizes))] for end in (min, max) if min(sizes) < max(sizes)]
    found += {
        seen[index].structure: index for index in by_size if seen[index].structure != seen[alike[0]].structure
    }.values()
    return list(dict.fromkeys(found))[:MOST_KINDS]
