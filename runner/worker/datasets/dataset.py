"""What files of texts and folders of images or sounds have in common."""

import abc
import itertools
import random
from collections.abc import Iterator
from typing import Any

import torch

from runner.worker.data.source import Batch


class Dataset(abc.ABC):
    model: Any  # its preprocessing
    class_names: list[str]  # as the user knows them
    total: int  # usable rows; an image counts until it proves unreadable
    classes: int | None  # that the model scores for a whole row, whether or not there are labels
    lengths: tuple[int, int] | None = None  # the fewest and the most tokens of a row; None for images
    notes: list[str]  # how rows were treated; complete once `batches` is exhausted

    def batches(self, batch_size: int) -> Iterator[Batch]:
        """Yield the sample, in the same order for every batch size. The last batch may be smaller."""
        rows = self._rows()
        while chunk := list(itertools.islice(rows, batch_size)):
            inputs, labels = zip(*chunk, strict=True)
            yield Batch.of(self.collate(list(inputs)), None if None in labels else self._targets(list(labels)))

    @abc.abstractmethod
    def examples(self, count: int) -> list[Any]:
        """The first inputs of the sample, as the user would pass them to a pipeline."""

    @abc.abstractmethod
    def _rows(self) -> Iterator[tuple[Any, Any]]:
        """Yield each sampled input with its label, or None."""

    def _targets(self, labels: list[Any]) -> Any:
        return torch.tensor(labels)

    @abc.abstractmethod
    def collate(self, inputs: list[Any]) -> Any:
        """Turn some inputs into what the model is called with."""


def shuffled(rows: list[int], seed: int) -> list[int]:
    order = list(rows)
    random.Random(seed).shuffle(order)
    return order


def left_out(count: int, noun: str, lacking: str) -> list[str]:
    """Return a note such as "5 rows have no text and were left out", or none for a count of 0."""
    if count == 1:
        return [f"1 {noun} has no {lacking} and was left out"]
    return [f"{count:,} {noun}s have no {lacking} and were left out"] if count else []
