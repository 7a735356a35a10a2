"""The user's `model.data` or `model.dataset`, surveyed once for a group. Its replicates share the result in files."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from runner.records import codec
from runner.records.errors import UserError
from runner.records.protocol import GROUP_FOLDER
from runner.records.setup import Setup
from runner.ways.structures import map_tensors
from runner.worker.data.feed import NO_SECOND_EPOCH, Feed, Loading, Rotation, shorten_socket_paths
from runner.worker.data.source import Batch, seed_everything
from runner.worker.data.survey import CALIBRATION_ROWS, Survey, survey
from runner.worker.datasets.reading import read_dataset

EVALUATED_ROWS, GENERATED_ROWS = 2000, 100
MOST_TRANSCRIBED_ROWS = 400  # those beyond GENERATED_ROWS only while the limit is not resolved
FEWEST_ROWS_READ = 256
LARGEST_DATASET_BYTES = 4 * 2**30


def evaluated_rows(setup: Setup) -> int:
    generated = GENERATED_ROWS if setup.limit.metric_drop is None else MOST_TRANSCRIBED_ROWS
    return setup.model.options.get("eval_rows") or (generated if setup.new_tokens else EVALUATED_ROWS)


def shared_file(*key: Any) -> Path:
    """A name in the group's folder that is the same for the same key."""
    folder = Path(os.environ[GROUP_FOLDER])
    folder.mkdir(parents=True, exist_ok=True)
    return folder / hashlib.sha256(codec.dumps(key).encode()).hexdigest()[:16]


class UserData:
    lengths: tuple[int, int] | None = None  # the fewest and the most tokens that the model takes

    def __init__(self, setup: Setup) -> None:
        self._setup, self._folder = setup, shared_file(setup.program)
        file = self._folder / "survey.json"
        if not file.exists():
            self._folder.mkdir(exist_ok=True)
            file.write_text(codec.dumps([self._survey(), self.lengths]))
        found, self.lengths = json.loads(file.read_text())
        self.survey = codec.decode(Survey, found)

    def batch(self, index: int) -> Batch:
        return torch.load(self._folder / f"{index}.pt", weights_only=False)

    def nth(self, number: int) -> Batch:
        """Return the example for 0, and the check's batches in a cycle from 1 on."""
        checked = self.survey.checked
        return self.batch(checked[(number - 1) % len(checked)] if number else self.survey.example)

    def epoch(self) -> Iterator[Batch]:
        raise NotImplementedError

    def feed(self) -> Feed:
        raise NotImplementedError

    def _survey(self) -> Survey:
        raise NotImplementedError

    def _save(self, index: int, batch: Batch) -> int:
        file = self._folder / f"{index}.pt"
        torch.save(map_tensors(torch.Tensor.clone, batch), file)  # cloned, since a view would save its whole base
        return file.stat().st_size


class FromFiles(UserData):
    """`model.dataset`. Every batch is stored as the model takes it, so that nothing is tokenized or decoded twice."""

    def epoch(self) -> Iterator[Batch]:
        return map(self.batch, range(len(self.survey.rows)))

    def feed(self) -> Feed:
        return Rotation(self.batch, self.survey.by_size)

    def _survey(self) -> Survey:
        setup, rows = self._setup, evaluated_rows(self._setup)
        most_rows = max(rows, setup.batch_size)
        if not setup.new_tokens:
            most_rows = max(most_rows, FEWEST_ROWS_READ) + CALIBRATION_ROWS
        dataset = read_dataset(setup.model, setup.seed, most_rows, setup.new_tokens)
        self.lengths, cut = dataset.lengths, []

        def stored() -> Iterator[Batch]:
            size = 0
            for index, batch in enumerate(dataset.batches(setup.batch_size)):
                size += self._save(index, batch)
                yield batch
                if size > LARGEST_DATASET_BYTES:
                    cut.append(f"only {(index + 1) * setup.batch_size:,} rows are used, as more would take over 4 GB")
                    return

        found = survey(stored(), setup.batch_size, rows, 2**62, bool(setup.new_tokens))
        return dataclasses.replace(found, epoch=dataclasses.replace(found.epoch, notes=[*dataset.notes, *cut]))


class FromLoader(UserData):
    """`model.data`. Only the batches that the survey has chosen are stored."""

    def __init__(self, setup: Setup, make: Callable[[int], Iterable[Any]], to_batch: Callable[[Any], Batch]) -> None:
        self._make, self._to_batch = make, to_batch
        self._unpicklable: dict[int, Batch] = {}
        super().__init__(setup)

    def batch(self, index: int) -> Batch:
        if index not in self._unpicklable and not (self._folder / f"{index}.pt").exists():
            self._keep()
        return self._unpicklable.get(index) or super().batch(index)

    def epoch(self) -> Iterator[Batch]:
        return self._epoch_of(self._open())

    def feed(self) -> Feed:
        found = self.survey
        length = found.epoch.batches if found.epoch.is_whole else None
        # Batches that differ come in the order that was surveyed, or a shuffle could give a size out of its range.
        return Loading(self._open, self._to_batch, length, self._setup.seed + 1, reshuffles=not found.varies)

    def _open(self) -> Iterable[Any]:
        seed_everything(self._setup.seed + 1)
        data = self._make(self._setup.batch_size)
        if not isinstance(data, Iterable | torch.utils.data.Dataset):
            raise UserError(f"model.data returned {type(data).__name__}; it must return an iterable of batches")
        if isinstance(data, torch.utils.data.Dataset) and not isinstance(data, IterableDataset):
            raise UserError("model.data returned a Dataset; put it in a DataLoader, which makes the batches")
        if isinstance(data, DataLoader) and data.num_workers:
            shorten_socket_paths()
        return data

    def _epoch_of(self, data: Iterable[Any]) -> Iterator[Batch]:
        seed_everything(self._setup.seed + 1)
        return map(self._to_batch, data)

    def _survey(self) -> Survey:
        """Survey the loader as far as the group's first cell did, so that all cells get the same batches.

        A time limit alone would differ with each cell's loader speed and revision.
        """
        setup, data, reach_file = self._setup, self._open(), shared_file("reach")
        reach = int(reach_file.read_text()) if reach_file.exists() else None
        size = getattr(data, "batch_size", None) or setup.batch_size
        found = survey(self._epoch_of(data), size, evaluated_rows(setup), reach, bool(setup.new_tokens))
        if not found.epoch.is_whole:
            reach_file.write_text(str(found.epoch.batches))
        return found

    def _keep(self) -> None:
        missing = self.survey.kept
        for index, batch in enumerate(itertools.islice(self.epoch(), max(missing) + 1)):
            if index in missing:
                missing.remove(index)
                try:
                    self._save(index, batch)
                except (pickle.PicklingError, AttributeError, TypeError):  # each process has to read it for itself
                    self._unpicklable[index] = map_tensors(torch.Tensor.clone, batch)
                    with contextlib.suppress(FileNotFoundError):
                        (self._folder / f"{index}.pt").unlink()
        if missing:
            raise UserError(NO_SECOND_EPOCH)
