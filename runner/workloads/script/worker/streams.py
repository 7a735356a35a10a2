"""Noticing a stream that gives all its rows in each of a loader's workers."""

import mmap
import sys
from collections.abc import Callable
from typing import Any

import torch.utils.data
from torch.utils.data import DataLoader, IterableDataset, IterDataPipe

from runner.workloads.script.ways.patching import wrap


class Streams:
    """To share its rows out, a stream must ask which worker it is in."""

    def __init__(self) -> None:
        self._has_asked = mmap.mmap(-1, 1)  # forked workers write to the same memory
        wrap(torch.utils.data, "get_worker_info", self._note_question)

    def copies(self, loader: DataLoader[Any] | None) -> int:
        """How many times the loader gives each row of its stream."""
        if (
            loader is None
            or not isinstance(loader.dataset, IterableDataset)
            or isinstance(loader.dataset, IterDataPipe)
        ):
            return 1
        context = loader.multiprocessing_context or torch.multiprocessing
        is_seen = context.get_start_method() == "fork"
        return max(1, loader.num_workers) if is_seen and not self._has_asked[0] else 1

    def _note_question(self, plain: Callable[[], Any]) -> Any:
        caller = sys._getframe(2).f_globals.get("__name__", "")  # past `wrap`
        if not caller.startswith("torch."):  # collating asks too
            self._has_asked[0] = 1
        return plain()
