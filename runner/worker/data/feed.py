"""The user's own batches: epoch after epoch for the timing, and the first few for the checks."""

import itertools
import multiprocessing.util
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from runner.records.errors import UserError
from runner.records.samples import Loader
from runner.ways.structures import map_tensors
from runner.worker.data.source import seed_everything

KEPT_BATCHES = 17  # the example, and the check's unseen inputs
LONGEST_SOCKET_FOLDER = 70  # a socket's whole path may have 107 bytes
UNKNOWN_DEPTH = 16  # of an iterable that works in the background and is no DataLoader


class Feed:
    def __init__(self, make: Callable[[], Iterable[Any]], seed: int) -> None:
        self._make, self._seed = make, seed
        seed_everything(seed)
        before = _background_workers()
        self._data = make()
        if not isinstance(self._data, Iterable | torch.utils.data.Dataset):
            raise UserError(f"model.data returned {type(self._data).__name__}; it must return an iterable of batches")
        if isinstance(self._data, torch.utils.data.Dataset) and not isinstance(self._data, IterableDataset):
            raise UserError("model.data returned a Dataset; put it in a DataLoader, which makes the batches")
        if isinstance(self._data, DataLoader) and self._data.num_workers:
            _shorten_socket_paths()
        self.length = _whole_batches(self._data)
        epoch = iter(self._data)
        self._first = _copies(epoch, 1)
        self.workers = self._data.num_workers if isinstance(self._data, DataLoader) else None
        # The batches that can be made ahead, while nobody asks for one.
        if isinstance(self._data, DataLoader):
            self.depth = self._data.num_workers * (self._data.prefetch_factor or 0)
        else:
            self.depth = UNKNOWN_DEPTH * (_background_workers() > before)
        self._epoch: Iterator[Any] = iter(())
        self._taken, self._has_all_kept = 0, False
        self.restart_ns = 0  # what the latest change of epoch took, without the wait for its first batch

    def describe(self) -> Loader:
        return Loader(self.workers, self.length)

    def nth(self, number: int) -> Any:
        """The same batch in every cell, if the data follows the seed. A short epoch is repeated."""
        if number and not self._has_all_kept:
            seed_everything(self._seed)
            self._first += _copies(iter(self._make()), min(KEPT_BATCHES, self.length or KEPT_BATCHES))[1:]
            self._has_all_kept = True
        return self._first[number % len(self._first)]

    def take(self) -> Any:
        for _ in range(2):
            for item in self._epoch:
                self._taken += 1
                return item
            self.restart()
        raise UserError("model.data gives no batches in its second epoch")

    def restart(self) -> None:
        started = time.perf_counter_ns()
        self._epoch, self._taken = iter(()), 0  # the old workers end first
        if isinstance(self._data, Iterator):
            self._data = self._make()
        self._epoch = itertools.islice(self._data, self.length)
        self.restart_ns = time.perf_counter_ns() - started

    def drain(self, room_for: int) -> None:
        """Throw away what was made ahead, and see that this epoch has so many more batches."""
        if self.length and self._taken + self.depth + room_for > self.length:
            self.restart()
        for _ in range(self.depth):
            self.take()


def _shorten_socket_paths() -> None:
    """Workers hand over tensors through sockets in the cell's temporary folder, and hang if its path is too long."""
    folder = tempfile.gettempdir()
    if len(os.fsencode(folder)) > LONGEST_SOCKET_FOLDER and sys.platform == "linux":
        tempfile.tempdir = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"
        multiprocessing.util.get_temp_dir()  # it keeps the first that it has made
        tempfile.tempdir = folder


def _whole_batches(data: Any) -> int | None:
    """Without a DataLoader's last, smaller batch: it would be a shorter step, and would make a compiler start again."""
    if not isinstance(data, DataLoader):
        return len(data) if isinstance(data, Sized) else None
    if isinstance(data.dataset, IterableDataset):
        return None
    if data.batch_size and isinstance(data.sampler, Sized):
        return max(1, len(data.sampler) // data.batch_size)
    return len(data) if isinstance(data.batch_sampler or data.sampler, Sized) else None


def _copies(epoch: Iterator[Any], count: int) -> list[Any]:
    """Copied at once, since a loader may fill the same tensors again."""
    found = [map_tensors(torch.Tensor.clone, item) for item in itertools.islice(epoch, count)]
    if not found:
        raise UserError("model.data gives no batches; is the data set smaller than batch_size?")
    return found


def _background_workers() -> int:
    return threading.active_count() + len(multiprocessing.active_children())
