"""The batches of the timed steps. After `seek` to the same place, all cells get the same batches."""

import itertools
import multiprocessing.util
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from runner import system
from runner.records.errors import UserError
from runner.records.samples import Loader
from runner.worker.data.source import Batch, seed_everything

LONGEST_SOCKET_FOLDER = 60  # a socket's whole path may have 103 bytes on macOS
UNKNOWN_DEPTH = 16  # batches assumed prefetched by an iterable that has workers and is no DataLoader
STRATA = 8
GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples spread evenly, however few they are
NO_SECOND_EPOCH = "model.data gives fewer batches in its second epoch; return a new loader or generator each time"


class Feed:
    depth = restart_ns = 0  # how many batches can be prefetched; how long the latest `restart` took
    first_wait_ns = 0  # for the first batch after that, as while the workers open the data
    strata = STRATA  # so many batches in a row stand for all
    length: int | None = None
    loader: Loader | None = None  # if waiting for a batch is part of a step
    data_loader: DataLoader[Any] | None = None

    def take(self) -> Batch:
        raise NotImplementedError

    def seek(self, place: int) -> None:
        raise NotImplementedError

    def restart(self) -> None:
        """Begin an epoch."""


class Rotation(Feed):
    """Cycles through stored batches. Every `strata` of them hold one from each such part by size."""

    def __init__(self, batch: Callable[[int], Batch], by_size: list[int]) -> None:
        self._batch, self._by_size, self._place = batch, by_size, 0
        self.strata = min(STRATA, len(by_size))

    def take(self) -> Batch:
        block, stratum = divmod(self._place, self.strata)
        self._place += 1
        if self.strata == len(self._by_size):
            return self._batch(self._by_size[stratum])
        part = stratum * 3 % self.strata  # long and short are mixed
        share = (part + (block + stratum) * GOLDEN_RATIO % 1) / self.strata
        return self._batch(self._by_size[int(share * len(self._by_size))])

    def seek(self, place: int) -> None:
        self._place = place * self.strata


class Loading(Feed):
    """The user's own loader, epoch after epoch."""

    def __init__(
        self,
        make: Callable[[], Iterable[Any]],
        to_batch: Callable[[Any], Batch],
        length: int | None,
        seed: int,
        reshuffles: bool,
    ) -> None:
        self._make, self._to_batch, self._seed, self._reshuffles = make, to_batch, seed, reshuffles
        before = _background_workers()
        self._data = make()
        self.length = length or _whole_batches(self._data)
        if isinstance(self._data, DataLoader):
            self.loader, self.data_loader = Loader(self._data.num_workers, self.length), self._data
            self.depth = self._data.num_workers * (self._data.prefetch_factor or 0)
        else:
            epoch = iter(self._data)  # kept, or its workers would end
            next(epoch, None)
            self.loader = Loader(None, self.length)
            self.depth = UNKNOWN_DEPTH if _background_workers() > before else 0
        self._epoch: Iterator[Any] = iter(())
        self._taken = self._epochs = 0

    def take(self) -> Batch:
        for _ in range(2):
            started = time.perf_counter_ns()
            for item in self._epoch:
                if not self._taken:
                    self.first_wait_ns = time.perf_counter_ns() - started
                self._taken += 1
                return self._to_batch(item)
            self.restart()
        raise UserError(NO_SECOND_EPOCH)

    def seek(self, place: int) -> None:
        self._epochs = place
        self.restart()
        self.take()  # a shuffle draws its seed only now

    def restart(self) -> None:
        """Begin an epoch. `restart_ns` leaves out the wait for the first batch."""
        started = time.perf_counter_ns()
        self._epoch, self._taken = iter(()), 0  # the old workers end first
        if isinstance(self._data, Iterator):
            self._data = self._make()
        self._epochs += 1
        seed_everything(self._seed + self._epochs if self._reshuffles else self._seed)
        self._epoch = itertools.islice(self._data, self.length)
        self.restart_ns = time.perf_counter_ns() - started

    def drain(self, room_for: int) -> None:
        """Discard the prefetched batches. Begin a new epoch first, unless `room_for` batches would be left."""
        if self.length and self._taken + self.depth + room_for > self.length:
            self.restart()
        for _ in range(self.depth):
            self.take()


def shorten_socket_paths() -> None:
    """Give multiprocessing a short temporary path. Loader workers hang if the path of their sockets is too long."""
    folder = tempfile.gettempdir()
    if len(os.fsencode(folder)) > LONGEST_SOCKET_FOLDER and not system.IS_WINDOWS:  # which has named pipes
        short = f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}" if system.IS_LINUX else "/tmp"
        tempfile.tempdir = os.environ["TMPDIR"] = short  # the variable is for torch's manager of shared memory
        multiprocessing.util.get_temp_dir()  # multiprocessing caches this folder
        tempfile.tempdir = folder


def _whole_batches(data: Any) -> int | None:
    """Count the batches of an epoch too long to survey, without a DataLoader's last, smaller one. None if unknown."""
    if not isinstance(data, DataLoader):
        return len(data) if isinstance(data, Sized) else None
    if isinstance(data.dataset, IterableDataset):
        return None
    if data.batch_size and isinstance(data.sampler, Sized):
        return max(1, len(data.sampler) // data.batch_size)
    return len(data) if isinstance(data.batch_sampler or data.sampler, Sized) else None


def _background_workers() -> int:
    return threading.active_count() + len(multiprocessing.active_children())
