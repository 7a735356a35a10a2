"""The calls that a cell and its references are all put through: unseen inputs, one after the other."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from statistics import fmean
from typing import Any

import torch

from runner.records.errors import CellError
from runner.ways.arguments import as_text, nodes
from runner.ways.structures import is_tensor, map_tensors
from runner.ways.watching import is_dense
from runner.worker import error_kinds
from runner.worker.check.recording import Recording
from runner.worker.data.source import Batch, seed_everything
from runner.worker.data.variations import padded
from runner.worker.describe.fingerprints import sample_values
from runner.worker.state.snapshot import Snapshot
from runner.worker.tasks.task import Task

MOST_INPUTS = 16  # each input has a 50% chance of exposing a branch that tracing froze
FEWEST_INPUTS = PADDED_EVERY = 3
BUDGET_S = 0.75
BUDGET_BYTES = 256 * 2**20
SEED_STRIDE = 100_000


class CallSequence:
    def __init__(self, task: Task) -> None:
        """Each input is drawn once, since the user's function need not follow the seed."""
        self._source = task
        self._batches: list[Batch] = []
        self.is_fixed = _repeats_its_inputs(task, varied=False)
        self.is_resampled = self.is_fixed and not _repeats_its_inputs(task, varied=True)
        self._unpadded: list[Batch] = []
        self._pads = not task.feed  # the user's own data has its own padding
        self._calls_twice: bool | None = None  # on the first input; the first recording finds out

    def __len__(self) -> int:
        return len(self._batches)

    @property
    def is_unseen(self) -> bool:
        return self.is_resampled or not self.is_fixed

    def begin(self, eager: Task, fewest: int, open_ended: bool) -> Recording:
        """Record eager, which fixes the sequence's length. It ends early if eager fails on an input."""
        recording, deadline, is_padded = Recording(), time.monotonic() + BUDGET_S, [False]

        def batches() -> Iterator[Batch]:
            size = 0
            while len(self) < MOST_INPUTS:
                is_enough = len(self) >= fewest and (not open_ended or time.monotonic() > deadline)
                if is_enough or (len(self) >= FEWEST_INPUTS and size + recording.bytes > BUDGET_BYTES):
                    return
                drawn = self._source.unseen(len(self), self.is_resampled)
                batch = whole = map_tensors(torch.Tensor.clone, drawn)
                batch = padded(batch) if self._pads and len(self) % PADDED_EVERY == PADDED_EVERY - 1 else batch
                is_padded.append(batch is not whole)
                size += sum(tensor.nbytes for tensor in batch.tensors if tensor.layout == torch.strided)
                yield batch
                self._batches.append(batch)
                self._unpadded.append(whole)

        try:
            self._record(eager, batches(), recording)
        except Exception as error:
            if isinstance(error, CellError) or error_kinds.is_infrastructure_error(error):
                raise
            if is_padded[-1]:  # its whole numbers are no tokens
                self._pads, self._batches, self._unpadded = False, [], []
            elif self._batches:
                return recording
            elif recording.calls:  # the first call used its arguments up, so retry without the second
                self._calls_twice = False
            elif self.is_resampled:  # retry on the inputs as they are
                self.is_resampled = False
            else:
                raise CellError("failed", f"on an unseen input, eager raises {error_kinds.one_line(error)}") from error
            return self.begin(eager, fewest, open_ended)
        return recording

    def record(self, task: Task, seed: int = 0, called_attributes: Collection[str] = ()) -> Recording:
        recording = Recording()
        self._record(task, iter(self._batches), recording, seed, called_attributes)
        return recording

    def metric(self, task: Task, batches: int) -> float | None:
        """The metric's mean over the user's own inputs: resampled ones would not fit their targets."""
        if task.source.metric is None:
            return None
        values = []
        with task.running():
            task.state.rewind()
            for index in range(1 if self.is_fixed else batches):
                given = self._source.sample(0) if self.is_fixed else self._unpadded[index % len(self)]
                batch = task.copy_of(given)
                seed_everything(task.setup.seed + index)
                values.append(_score(task.source.metric, task.forward(batch), batch.targets))
        if not math.isfinite(mean := fmean(values)):
            raise CellError("failed", f"model.metric returned {mean}; it must return a finite number")
        return mean

    def _record(
        self, task: Task, batches: Iterator[Batch], into: Recording, seed: int = 0, called: Collection[str] = ()
    ) -> None:
        with task.running():
            task.restore()
            task.state.rewind(called)
        attributes = task.state.snapshot()
        for index, given in enumerate(batches):
            batch = task.copy_of(given)
            arguments = Snapshot(batch) if self._calls_twice is None else None
            if index == 0:
                before = _contents(batch)
                into.inputs = [size for tensor in batch.tensors for size in tensor.shape] + sample_values(batch.tensors)
            with task.running():
                seed_everything(task.setup.seed + index + SEED_STRIDE * (seed + 1))
                into.add(task.observe(batch))
                if index == 0:
                    after = _contents(batch)
                    into.written = [path for path in after if not _is_same(before.get(path), after[path])]
                if arguments:
                    self._calls_twice = bool(arguments.changed())
                if index == 0 and self._calls_twice:
                    into.add(task.observe(batch))  # state that it keeps in its arguments must carry over too
            into.length += 1
        into.changed_attributes = sorted(attributes.changed())
        if task.update_weights():
            with task.running():
                seed_everything(task.setup.seed + into.length + SEED_STRIDE * (seed + 1))
                into.add(task.observe(task.copy_of(self._batches[0])))
            into.ends_with_update = True


def _contents(batch: Batch) -> dict[str, Any]:
    found = (*nodes(batch.args, "args", set()), *nodes(batch.kwargs, "kwargs", set()))
    return {path: one.detach().clone() if is_tensor(one) else as_text(one, is_strict=False) for path, one in found}


def _is_same(before: Any, after: Any) -> bool:
    if not is_tensor(before) or not is_tensor(after):
        return type(before) is type(after) and before == after
    return not is_dense(after) or after.is_nested or torch.equal(before.nan_to_num(), after.nan_to_num())


def _score(metric: Callable[[Any, Any], Any], output: Any, targets: Any) -> float:
    try:
        return float(metric(map_tensors(torch.Tensor.detach, output), targets))
    except Exception as error:
        if error_kinds.is_out_of_memory(error):
            raise
        reason = f"model.metric(output, targets) must return one number: {error_kinds.one_line(error)}"
        raise CellError("failed", reason) from error


def _repeats_its_inputs(task: Task, varied: bool) -> bool:
    """Whether a later draw of the same size is the very batch that the mode was prepared with."""
    first, later = map_tensors(torch.Tensor.clone, task.sample(0)), task.sample(len(task.batches), varied)
    pairs = zip(first.tensors, later.tensors, strict=False)
    return all(a.layout != torch.strided or torch.equal(a, b) for a, b in pairs)
