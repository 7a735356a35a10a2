"""Which Python functions make a step's batches, and which run in the rest of the user's loop, by `cProfile`.

A call into C counts for the Python function that makes it. A loader's workers profile their own batches, and leave the
figures in files.
"""

import contextlib
import cProfile
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any
from unittest import mock

from torch.utils.data import get_worker_info
from torch.utils.data._utils import fetch

from runner import system
from runner.records import codec
from runner.records.explanation import Function, PhaseProfile
from runner.records.grouping import grouped
from runner.records.paths import INSTALLED
from runner.records.samples import DATA
from runner.worker.error_kinds import OUR_FOLDER, STANDARD_LIBRARY
from runner.worker.explain.steps import Steps, Watch

FEWEST_STEPS, MOST_STEPS, ENOUGH_S = 3, 30, 2
MOST_FUNCTIONS = 12  # by their own time, and as many again of the user's by their total
NO_WORKER_ANSWERED = "the loader's workers are not forked, so they cannot be profiled; try it without workers"


class Sample:
    """One profile, with the time that it covers."""

    def __init__(self) -> None:
        self._profile = cProfile.Profile(builtins=False)
        self._started_s = time.perf_counter()
        self._profile.enable()

    def stop(self) -> None:
        self._profile.disable()
        self._elapsed_ms = 1000 * (time.perf_counter() - self._started_s)

    def result(self, phase: str) -> PhaseProfile:
        functions, elapsed_ms = [], self._elapsed_ms
        for entry in self._profile.getstats():
            assert isinstance(entry.code, CodeType)
            own_ms, total_ms = 1000 * entry.inlinetime, 1000 * entry.totaltime
            if Path(entry.code.co_filename).is_relative_to(OUR_FOLDER):
                elapsed_ms -= own_ms
            else:
                functions.append(Function(*_named(entry.code), entry.callcount, own_ms, total_ms))
        return PhaseProfile(phase, elapsed_ms, functions)


class PhaseProfiler(Watch):
    """Profiles each phase of one step by itself, since its name is known only when it ends."""

    running: Sample | None = None

    def __init__(self) -> None:
        self.samples: list[tuple[str, Sample]] = []

    def __enter__(self) -> None:
        PhaseProfiler.running = Sample()

    def mark(self, phase: str) -> None:
        if sample := PhaseProfiler.running:
            sample.stop()
            self.samples.append((phase, sample))
            PhaseProfiler.running = Sample()

    def __exit__(self, *_: object) -> None:
        PhaseProfiler.stop()

    @staticmethod
    def stop() -> None:
        if PhaseProfiler.running:
            PhaseProfiler.running.stop()
        PhaseProfiler.running = None


class Workers:
    """Makes each worker that a `DataLoader` forks from now on profile its batches."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="profiles-"))
        self._batch_numbers = itertools.count()  # each worker counts in its own copy

    @contextlib.contextmanager
    def profiling(self) -> Iterator["Workers"]:
        system.after_a_fork(PhaseProfiler.stop)
        with contextlib.ExitStack() as undo:
            for fetcher in fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher:
                undo.enter_context(mock.patch.object(fetcher, "fetch", self._profiled(fetcher.fetch)))
            yield self

    def batches_of(self, dataset: object) -> list[PhaseProfile]:
        """The profile of each batch so far. A worker's first opens files, and counts only if there is no other."""
        batches = []
        for file in self._folder.glob(f"{id(dataset)}-*.json"):
            batches.append((file.stem.endswith("-0"), codec.decode(PhaseProfile, json.loads(file.read_text()))))
        return [batch for is_first, batch in batches if not is_first] or [batch for _, batch in batches]

    def _profiled(self, plain: Callable[..., Any]) -> Callable[..., Any]:
        def fetch_batch(fetcher: Any, indices: Any) -> Any:
            if get_worker_info() is None or (number := next(self._batch_numbers)) > MOST_STEPS:
                return plain(fetcher, indices)
            sample = Sample()
            try:
                batch = plain(fetcher, indices)
            finally:
                sample.stop()
            partial = self._folder / f"{id(fetcher.dataset)}-{os.getpid()}-{number}.partial"
            partial.write_text(codec.dumps(sample.result(DATA)))
            partial.rename(partial.with_suffix(".json"))
            return batch

        return fetch_batch


def profile_functions(steps: Steps, workers: Workers) -> list[PhaseProfile]:
    """Profile some steps, and return the functions of each phase in which the user's own code runs."""
    if not steps.own_code_phases:
        return []
    samples, count = _samples_of_some_steps(steps)
    found = {phase: _mean(phase, own, count) for phase, own in grouped((one.phase, one) for one in samples).items()}
    if steps.loader is not None and steps.loader.num_workers:  # the step's own functions only wait for those
        batches = workers.batches_of(steps.loader.dataset)
        if batches:
            found[DATA] = _mean(DATA, batches, len(batches), in_workers=True)
        else:
            found[DATA] = PhaseProfile(DATA, 0, [], problem=NO_WORKER_ANSWERED)
    return [found[phase] for phase in steps.own_code_phases if phase in found]


def _samples_of_some_steps(steps: Steps) -> tuple[list[PhaseProfile], int]:
    """The profiles of the phases that matter in some usual steps, and the number of those steps."""
    steps.take_with_loading(Watch())  # the first batch opens files and imports modules
    samples: list[PhaseProfile] = []
    count, deadline = 0, time.monotonic() + ENOUGH_S
    while count < FEWEST_STEPS or (count < MOST_STEPS and time.monotonic() < deadline):
        profiler = PhaseProfiler()
        if steps.take_with_loading(profiler).is_usual:
            count += 1
            samples += [sample.result(phase) for phase, sample in profiler.samples if phase in steps.own_code_phases]
    return samples, count


def _mean(phase: str, samples: list[PhaseProfile], count: int, in_workers: bool = False) -> PhaseProfile:
    """Add the samples up, and divide by the `count` of steps or batches that they are from."""
    by_function = grouped(((one.name, one.place, one.is_own), one) for sample in samples for one in sample.functions)
    functions = [
        Function(
            *key,
            calls=sum(one.calls for one in alike) / count,
            own_ms=sum(one.own_ms for one in alike) / count,
            total_ms=sum(one.total_ms for one in alike) / count,
        )
        for key, alike in by_function.items()
    ]
    total_ms = sum(sample.total_ms for sample in samples) / count
    outside_ms = max(0, total_ms - sum(one.own_ms for one in functions))
    return PhaseProfile(phase, total_ms, _most_telling(functions), outside_ms, count, in_workers)


def _most_telling(functions: Iterable[Function]) -> list[Function]:
    """The slowest functions by their own time, and the user's own that call them."""
    by_own_time = sorted(functions, key=lambda one: -one.own_ms)
    callers = sorted((one for one in by_own_time[MOST_FUNCTIONS:] if one.is_own), key=lambda one: -one.total_ms)
    return by_own_time[:MOST_FUNCTIONS] + callers[:MOST_FUNCTIONS]


def _named(code: CodeType) -> tuple[str, str, bool]:
    """A function's name, its place, and whether it is the user's own. A library's file is named with its folder."""
    path = Path(code.co_filename)
    is_installed = not INSTALLED.isdisjoint(path.parts)
    is_own = not (is_installed or path.is_relative_to(STANDARD_LIBRARY) or code.co_filename.startswith("<"))
    whole_name = code.co_qualname if sys.version_info >= (3, 11) else code.co_name
    name = ".".join(whole_name.replace(".<locals>", "").split(".")[-2:])
    file = "/".join(path.parts[-2:]) if is_installed else path.name
    return name, f"{file}:{code.co_firstlineno}", is_own
