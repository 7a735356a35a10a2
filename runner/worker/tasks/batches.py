"""A cell's batches: seeded, the same in every cell, and on the device."""

import dataclasses
import functools
import inspect
import itertools
import math
import random
from typing import Any, ClassVar

import torch

from runner.records.errors import CellError, UserError
from runner.records.setup import Setup
from runner.ways.structures import floats, leaves, map_tensors
from runner.worker.data import counting, placement
from runner.worker.data.feed import Feed
from runner.worker.data.ranges import Range, ranges
from runner.worker.data.source import Batch, Source, seed_everything
from runner.worker.data.survey import CALIBRATION_ROWS
from runner.worker.data.user_data import FromFiles, FromLoader, UserData
from runner.worker.data.variations import variation
from runner.worker.models.positions import lengths_of

FIRST_UNSEEN_INPUT, FIRST_CALIBRATING_INPUT = 1000, 10**9
SERVED_ROWS, SERVED_TOKENS = 64, 512
SERVED_VALUES = SERVED_ROWS * 3 * 256 * 256  # in a batch, which the check must run at its largest
VARYING_FACTORS = (0.5, 0.625, 0.75, 0.875, 1, 1.125, 1.25, 1.375, 1.5)


class Batches:
    takes_any_size: ClassVar[bool] = False  # a step needs nothing but the inputs, so they can be resized

    def __init__(self, setup: Setup, source: Source, device: torch.device, dtype: torch.dtype | None) -> None:
        """`dtype` casts the batches, for a reference in higher precision. Otherwise the recipe does any casting."""
        self.setup, self.source, self.device, self._dtype = setup, source, device, dtype
        is_cast = setup.dtype != "auto" and not setup.apply_to
        self.output_dtype = dtype or (getattr(torch, setup.dtype) if is_cast else None)
        self.data = self._user_data()
        self.batch_sizes = batch_sizes(setup)
        self.lengths: set[int] = set()  # positions of inputs that stay on the CPU

    def inputs_need_gradients(self) -> bool:
        return self.setup.requires_grad == "inputs"

    def converted(self, tensor: torch.Tensor) -> torch.Tensor:
        return _cast(self._dtype, tensor)

    def to_batch(self, item: Any) -> Batch:
        """Make a batch from a loader's item. Drop trailing text, such as file names, if there are too many parts."""
        batch, most = Batch.from_loader(item), self._most_arguments
        if len(batch.args) <= most or not isinstance(item, list | tuple):
            return batch
        if all(isinstance(leaf, str) for _, leaf in leaves(item[-1])):
            return self.to_batch(item[:-1])
        raise UserError(
            f"a batch of model.data has {len(item)} parts. The last is taken for the targets and the others go to the "
            f"model, which takes {most} and not {len(batch.args)}; have model.data give (inputs, targets)"
        )

    def size_to_draw(self, index: int) -> int:
        return self.batch_sizes[index % len(self.batch_sizes)]

    def example(self) -> Batch:
        is_one_of_many = len(self.batch_sizes) > 1 and self.batch_sizes[0] == 1  # exporting would take it as fixed
        return self.draw(int(is_one_of_many))

    def fetch(self) -> Batch:
        return self.copy_of(self.feed.take(), copy=False)

    def draw(self, index: int) -> Batch:
        return self.copy_of(self.sample(index))

    def sample(self, index: int, varied: bool = False) -> Batch:
        """The same batch for the same seed and index, in every cell. `varied` resamples inputs that are not random."""
        seed_everything(self.setup.seed + 1 + index)
        batch = self.data.nth(index) if self.data else self.source.batch(self.size_to_draw(index))
        return dataclasses.replace(map_tensors(variation, batch), targets=batch.targets) if varied else batch

    def unseen(self, number: int, varied: bool) -> Batch:
        """A batch that no mode was prepared with."""
        return self.sample(number + (1 if self.data else FIRST_UNSEEN_INPUT), varied)

    def calibration(self) -> list[Batch]:
        """Return batches to calibrate on. If there are enough, neither the check nor the metric uses these."""
        if self.data:
            return [self.data.batch(index) for index in self.data.survey.calibration]
        count = -(-CALIBRATION_ROWS // self.setup.batch_size)
        return [self.sample(FIRST_CALIBRATING_INPUT + number) for number in range(count)]

    def rows_of(self, batch: Batch) -> int:
        extents = counting.extents(batch)
        place = self.data.survey.rows_at if self.data else counting.where_rows_are([extents], self.setup.batch_size)
        return extents.get(place or "", 1)

    def is_within_its_ranges(self, batch: Batch) -> bool:
        shapes = [tensor.shape for tensor in batch.tensors]
        return all(one.least <= shapes[index][axis] <= one.most for one in self.ranges for index, axis in one.places)

    @functools.cached_property
    def feed(self) -> Feed:
        assert self.data
        return self.data.feed()

    @functools.cached_property
    def ranges(self) -> list[Range]:
        """The dimensions that may vary. For `best`, those that a server would vary do so by default."""
        data, asked = self.data, self.setup.model.options.get("sizes") or {}
        if self.setup.as_shipped and self.takes_any_size:
            asked = self._served_sizes() | asked
        if not (data or asked):
            return []
        shapes = data.survey.shapes if data else [[list(tensor.shape) for tensor in self.sample(0).tensors]]
        return ranges(shapes, asked, rows_axis=int(bool(data and str(data.survey.rows_at).endswith(" 1"))))

    def _served_sizes(self) -> dict[str, list[int]]:
        """Only what the model's library vouches for, since a size that is not free would make an export fail."""
        data, model = self.data, self.setup.model
        if isinstance(data, FromFiles):
            lengths = {"length": [data.lengths[0], min(data.lengths[1], SERVED_TOKENS)]} if data.lengths else {}
            return {"batch": [1, _served_rows(data)], **lengths}
        stated = lengths_of(self.source.module)
        if not stated or model.options.get("method") or self.setup.shapes != "fixed":
            return {}
        example = self.sample(0)
        ids = example.tensors[0]
        if ids.dim() != 2 or ids.is_floating_point() or len(ids) != self.rows_of(example):
            return {}
        has_free_lengths = data and len({shapes[0][1] for shapes in data.survey.shapes}) > 1
        if model.code != "hf" and not has_free_lengths:
            return {}
        return {"batch": [1, max(2, len(ids))], "length": [stated[0], min(stated[1], SERVED_TOKENS)]}

    def copy_of(self, batch: Batch, copy: bool = True) -> Batch:
        """A copy on the device, with targets in the data type of the model's output."""
        on_cpu = placement.staying_on_cpu(batch) | self.lengths if self.device.type != "cpu" else ()
        positions = itertools.count()
        batch = map_tensors(lambda tensor: self.converted(self._moved(tensor, next(positions) in on_cpu, copy)), batch)
        if self.output_dtype:
            batch = dataclasses.replace(
                batch, targets=map_tensors(functools.partial(_cast, self.output_dtype), batch.targets)
            )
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

    @functools.cached_property
    def _most_arguments(self) -> float:
        module = self.source.module
        call = getattr(
            type(module), "called", getattr(module, self.setup.model.options.get("method") or "forward", None)
        )
        try:
            kinds = [one.kind for one in inspect.signature(call).parameters.values()]  # type: ignore[arg-type]
        except (TypeError, ValueError):  # compiled code has no signature
            return math.inf
        return (
            math.inf
            if inspect.Parameter.VAR_POSITIONAL in kinds
            else sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        )

    def _user_data(self) -> UserData | None:
        setup, make = self.setup, self.source.data
        if not (make or setup.model.options.get("dataset")):
            return None
        if setup.shapes != "fixed":
            raise CellError("skipped", "shapes=varying means nothing for your data, whose batches have their own sizes")
        return FromLoader(setup, make, self.to_batch) if make else FromFiles(setup)


def _served_rows(data: UserData) -> int:
    """Fewer for large images: 64 of them would take minutes, and gigabytes."""
    found = data.survey
    return max(2, min(SERVED_ROWS, int(SERVED_VALUES * found.rows[found.example] / found.epoch.elements)))


def _cast(dtype: torch.dtype | None, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor


def batch_sizes(setup: Setup) -> list[int]:
    """Return `[batch_size]`, or for `shapes=varying` that size followed by nearby sizes in a seeded order."""
    size = setup.batch_size
    if setup.shapes == "fixed":
        return [size]
    # Not 1: BatchNorm cannot train on it, and compilers treat it as a case of its own.
    others = {max(2, round(size * factor)) for factor in VARYING_FACTORS} | {size + 1, size + 2}
    return [size, *random.Random(setup.seed).sample(sorted(others - {size}), len(others - {size}))]
