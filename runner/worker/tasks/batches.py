"""A cell's batches: seeded, the same in every cell, and on the device."""

import dataclasses
import itertools
import random
from functools import partial
from typing import Any

import torch

from runner.records.errors import CellError
from runner.records.setup import Setup
from runner.ways.structures import floats, map_tensors
from runner.worker.data import placement
from runner.worker.data.feed import Feed
from runner.worker.data.source import Batch, Source, seed_everything
from runner.worker.data.variations import variation

FIRST_UNSEEN_INPUT = 1000
VARYING_FACTORS = (0.5, 0.625, 0.75, 0.875, 1, 1.125, 1.25, 1.375, 1.5)


class Batches:
    def __init__(self, setup: Setup, source: Source, device: torch.device, dtype: torch.dtype | None) -> None:
        """`dtype` converts them, for a reference in higher precision. Otherwise that is up to the recipe."""
        self.setup, self.source, self.device, self._dtype = setup, source, device, dtype
        is_cast = setup.dtype != "auto" and not setup.apply_to
        self.output_dtype = dtype or (getattr(torch, setup.dtype) if is_cast else None)
        self.feed = self._open_feed()
        self.batch_sizes = batch_sizes(setup)
        self.lengths: set[int] = set()  # positions of inputs that stay on the CPU

    def inputs_need_gradients(self) -> bool:
        return self.setup.requires_grad == "inputs"

    def converted(self, tensor: torch.Tensor) -> torch.Tensor:
        return _cast(self._dtype, tensor)

    def to_batch(self, item: Any) -> Batch:
        return Batch.from_loader(item)

    def size_to_draw(self, index: int) -> int:
        return self.batch_sizes[index % len(self.batch_sizes)]

    def example(self) -> Batch:
        is_one_of_many = len(self.batch_sizes) > 1 and self.batch_sizes[0] == 1  # exporting would take it as fixed
        return self.draw(int(is_one_of_many))

    def fetch(self) -> Batch:
        assert self.feed
        return self.copy_of(self.to_batch(self.feed.take()), copy=False)

    def draw(self, index: int) -> Batch:
        return self.copy_of(self.sample(index))

    def sample(self, index: int, varied: bool = False) -> Batch:
        """The same batch for the same seed and index, in every cell. `varied` resamples inputs that are not random."""
        seed_everything(self.setup.seed + 1 + index)
        batch = self.to_batch(self.feed.nth(index)) if self.feed else self.source.batch(self.size_to_draw(index))
        return dataclasses.replace(map_tensors(variation, batch), targets=batch.targets) if varied else batch

    def unseen(self, number: int, varied: bool) -> Batch:
        """A batch that no mode was prepared with."""
        return self.sample(number + (1 if self.feed else FIRST_UNSEEN_INPUT), varied)

    def copy_of(self, batch: Batch, copy: bool = True) -> Batch:
        """A copy on the device, with targets in the data type of the model's output."""
        on_cpu = placement.staying_on_cpu(batch) | self.lengths if self.device.type != "cpu" else ()
        positions = itertools.count()
        batch = map_tensors(lambda tensor: self.converted(self._moved(tensor, next(positions) in on_cpu, copy)), batch)
        if self.output_dtype:
            batch = dataclasses.replace(batch, targets=map_tensors(partial(_cast, self.output_dtype), batch.targets))
        if self.inputs_need_gradients():
            if not floats(batch.inputs):
                raise CellError("skipped", "requires_grad=inputs means nothing here: no input is floating-point")
            for tensor in floats(batch.inputs):
                tensor.requires_grad_()
        return batch

    def _moved(self, tensor: torch.Tensor, stays_on_cpu: bool, copy: bool) -> torch.Tensor:
        return tensor.detach().to(
            "cpu" if stays_on_cpu else self.device,
            non_blocking=not copy and not stays_on_cpu and self.device.type == "cuda",
            copy=copy,  # the user's function may hand out one tensor again and again
        )

    def _open_feed(self) -> Feed | None:
        if not (data := self.source.data):
            return None
        if self.setup.shapes != "fixed":
            raise CellError(
                "skipped", "shapes=varying means nothing for model.data, whose batches have their own sizes"
            )
        return Feed(lambda: data(self.setup.batch_size), self.setup.seed + 1)


def _cast(dtype: torch.dtype | None, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor


def batch_sizes(setup: Setup) -> list[int]:
    """One size, or for `shapes=varying` a seeded cycle round it, which starts with it."""
    size = setup.batch_size
    if setup.shapes == "fixed":
        return [size]
    # Not 1: BatchNorm cannot train on it, and compilers treat it as a case of its own.
    others = {max(2, round(size * factor)) for factor in VARYING_FACTORS} | {size + 1, size + 2}
    return [size, *random.Random(setup.seed).sample(sorted(others - {size}), len(others - {size}))]
