"""Batching any number of inputs."""

import importlib
import itertools
from collections.abc import Mapping
from typing import Any

import numpy

from ..way import Call


class Pipeline:
    def __init__(self, call: Call, reader: Any, answers: Any, device: str | None, batch_size: int) -> None:
        """`device` is that of the tensors that `call` takes, or None if it takes arrays."""
        if not isinstance(batch_size, int) or batch_size < 1:
            raise ValueError(f"batch_size is a whole number from 1, and not {batch_size!r}.")
        self.call, self.reader, self.answers, self.device, self.batch_size = call, reader, answers, device, batch_size

    def __call__(self, inputs: Any, **options: Any) -> Any:
        is_one = self.reader.is_one(inputs)
        return self.answers.worded(self.values([inputs] if is_one else inputs), is_one, **options)

    def values(self, inputs: Any) -> Any:
        """Each input's vector, or the scores of its classes."""
        if hasattr(inputs, "columns"):  # a table's iterator gives the names of its columns
            raise TypeError("Pass one column of the table, or a list of its rows.")
        remaining, found = enumerate(inputs), []
        while chunk := list(itertools.islice(remaining, max(self.reader.read_at_once, self.batch_size))):
            found += self._values_of(self.reader.read(chunk))
        return numpy.stack(found) if found else numpy.empty((0, self.answers.width), "float32")

    def _values_of(self, rows: list[Any]) -> list[Any]:
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))  # like lengths need little padding
        found: dict[int, Any] = {}
        for start in range(0, len(order), self.batch_size):
            indices = order[start : start + self.batch_size]
            batch = self.reader.collate([rows[index] for index in indices])
            found.update(zip(indices, self.answers.values(self._run(batch), batch), strict=True))
        return [found[index] for index in range(len(rows))]

    def _run(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            output = self.call(**{name: self._placed(array) for name, array in batch.items()})
        else:
            output = self.call(self._placed(batch))
        output = output[self.answers.output] if self.answers.output else output
        return output.float().numpy(force=True) if self.device else output.astype("float32", copy=False)

    def _placed(self, array: Any) -> Any:
        return importlib.import_module("torch").from_numpy(array).to(self.device) if self.device else array
