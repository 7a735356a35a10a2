"""The calls that a cell and its references are all put through: unseen inputs, one after the other."""

import time
from collections.abc import Collection, Iterator
from typing import Any

import torch

from runner.records.errors import CellError
from runner.ways.arguments import as_text, nodes
from runner.ways.structures import is_tensor, map_tensors
from runner.ways.watching import is_dense
from runner.worker import error_kinds, stages
from runner.worker.check.differences import differences, largest
from runner.worker.check.recording import Recording
from runner.worker.data import ranges
from runner.worker.data.source import Batch, seed_everything
from runner.worker.data.variations import padded
from runner.worker.describe.fingerprints import fingerprint, has_drawn_since, random_state, sample_values
from runner.worker.state.snapshot import Snapshot
from runner.worker.tasks.task import Task, Updates

MOST_INPUTS = 16  # each input has a 50% chance of exposing a branch that tracing froze
FEWEST_INPUTS = PADDED_EVERY = 3
INPUTS_BEFORE_OTHER_SIZES = 8
STEPS_WITH_UPDATES = 2
BUDGET_S = 0.75
BUDGET_BYTES = 256 * 2**20
SEED_STRIDE = 100_000
ALL_INPUTS = slice(None)


class CallSequence:
    def __init__(self, task: Task, resizes: bool) -> None:
        """Keep each input once drawn, since the user's function may ignore the seed. `resizes` adds other sizes."""
        self._source = task
        self._batches: list[Batch] = []
        self.is_fixed = _repeats_its_inputs(task, varied=False)
        self.is_resampled = self.is_fixed and not _repeats_its_inputs(task, varied=True)
        self._pads, self._is_last_padded = True, False
        free = task.ranges if task.takes_any_size else []
        self._ends: list[list[int]] = []  # of the ranges of sizes, where the data does not reach them
        self._other_sizes: list[list[int]] = []
        if resizes:
            self._ends = ranges.beyond_the_data(free)
            self._other_sizes = [*self._ends, *ranges.between_the_data(free)]
        self._required = task.data.survey.required if task.data else 0
        # Other sizes come last, so that a cell without them pairs up with the baseline, and at one index in all cells.
        distinct = max(FEWEST_INPUTS, len(task.data.survey.checked)) if task.data else MOST_INPUTS
        if not task.data and task.setup.limit.time_s and not task.setup.model.options.get("sizes"):
            distinct = FEWEST_INPUTS  # sizes that nobody asked for must not use up the time
        self._fixed_length = max(self._required, min(distinct, INPUTS_BEFORE_OTHER_SIZES)) if free else None
        self._passes = 0  # the cell and each of its references take one
        self._calls_twice: bool | None = None  # whether the first input gets two calls; set by the first recording

    def __len__(self) -> int:
        return len(self._batches)

    @property
    def is_unseen(self) -> bool:
        return self.is_resampled or not self.is_fixed

    @property
    def resized(self) -> list[Batch]:
        return self._batches[self._fixed_length or len(self) :]

    def begin(self, eager: Task, fewest: int, open_ended: bool) -> Recording:
        """Record eager, which fixes the sequence's length. It ends early if eager fails on an input.

        It has at least `fewest` inputs if those fit in memory, and if `open_ended` more while there is time.
        """
        recording = Recording()
        self._is_last_padded = False
        try:
            self._record(eager, self._accepted(self._drawn(recording, fewest, open_ended)), recording)
        except Exception as error:
            if isinstance(error, CellError) or error_kinds.is_infrastructure_error(error):
                raise
            if self._can_try_again(error, has_called_once=bool(recording.calls)):
                return self.begin(eager, fewest, open_ended)
        return recording

    def to_share(self) -> dict[str, Any]:
        """What `follow` needs in another process."""
        return {"pads": self._pads, "is_resampled": self.is_resampled, "digests": self._digests()}

    def follow(self, shared: dict[str, Any], fewest: int) -> bool:
        """Draw the inputs that another sequence has begun with, and call no model. False if they come out otherwise."""
        before = self._pads, self.is_resampled
        self._pads, self.is_resampled = shared["pads"], shared["is_resampled"]
        for _ in self._accepted(self._drawn(Recording(), fewest, open_ended=False)):
            pass
        if self._digests() == shared["digests"][: len(self)]:
            self._calls_twice = False
            return True
        (self._pads, self.is_resampled), self._batches = before, []
        return False

    def is_pure(self, eager: Task, recording: Recording) -> bool:
        """Whether the calls just recorded drew no random numbers and kept no state. It makes the first once more."""
        has_state = recording.changed_attributes or eager.state.has_changed_buffers() or self._calls_twice
        is_plain = not (eager.trains or recording.ends_with_update or recording.is_random or has_state)
        return is_plain and self.repeats(eager, recording)

    def repeats(self, eager: Task, recording: Recording) -> bool:
        """Whether the first call gives the recording's results, bit for bit, under another seed and with no rewind."""
        again = Recording()
        with eager.running():
            seed_everything(eager.setup.seed)
            again.add(eager.observe(eager.copy_of(self._batches[0])))
        found = differences(again, recording)
        return bool(found) and not largest(found).error

    def _digests(self) -> list[str]:
        return [fingerprint(batch.tensors).sha256 for batch in self._batches]

    def _drawn(self, recording: Recording, fewest: int, open_ended: bool) -> Iterator[Batch]:
        """Yield unseen inputs while the budget lasts, and then inputs of other sizes."""
        deadline, input_bytes = time.monotonic() + BUDGET_S, 0
        least = max(FEWEST_INPUTS, self._required)
        while len(self) < (self._fixed_length or max(MOST_INPUTS, least)):
            may_stop = not self._fixed_length and len(self) >= least
            has_time = open_ended and time.monotonic() <= deadline
            is_enough = len(self) >= fewest and not has_time
            if may_stop and (is_enough or input_bytes + recording.bytes > BUDGET_BYTES):
                return
            batch = map_tensors(torch.Tensor.clone, self._source.unseen(len(self), self.is_resampled))
            input_bytes += sum(tensor.nbytes for tensor in batch.tensors if tensor.layout == torch.strided)
            yield batch
        yield from map(self._at_sizes, self._other_sizes)

    def _accepted(self, drawn: Iterator[Batch]) -> Iterator[Batch]:
        """Yield each input, some of them padded. It joins the sequence once eager has taken it."""
        for whole in drawn:
            batch = padded(whole) if self._pads and self._is_due_for_padding(whole) else whole
            self._is_last_padded = batch is not whole
            yield batch
            self._batches.append(batch)

    def _is_due_for_padding(self, batch: Batch) -> bool:
        if self._number_among_other_sizes() is not None and self._source.rows_of(batch) > 1:
            return True
        # The user's own data has its own padding.
        return not self._source.data and len(self) % PADDED_EVERY == PADDED_EVERY - 1

    def _number_among_other_sizes(self) -> int | None:
        """Which of `_other_sizes` the next input has. None while the inputs have their own sizes."""
        if self._fixed_length is None or len(self) < self._fixed_length:
            return None
        return len(self) - self._fixed_length

    def _can_try_again(self, error: Exception, has_called_once: bool) -> bool:
        """After eager has failed on an input, do without what may have caused that. False to keep the inputs so far."""
        number = self._number_among_other_sizes()
        if self._is_last_padded:  # its integers are no tokens
            self._pads, self._batches = False, []
        elif number is not None and number < len(self._ends):
            sizes = " and ".join(map(str, self._ends[number]))
            reason = f"at a size of {sizes}, eager raises {error_kinds.one_line(error)}; narrow model.sizes"
            raise CellError("failed", reason) from error
        elif self._batches:
            return False
        elif has_called_once:  # the first call has used its arguments up
            self._calls_twice = False
        elif self.is_resampled:
            self.is_resampled = False
        else:
            raise CellError("failed", f"on an unseen input, eager raises {error_kinds.one_line(error)}") from error
        return True

    def record(
        self, task: Task, seed: int = 0, called_attributes: Collection[str] = (), inputs: slice = ALL_INPUTS
    ) -> Recording:
        recording = Recording()
        self._record(task, iter(self._batches[inputs]), recording, seed, called_attributes)
        return recording

    def updates(self, task: Task) -> list[Updates]:
        """Return the weight updates of a whole step on each of the first inputs. The task keeps its initial weights."""
        found = []
        with task.running():
            for batch in self._batches[:STEPS_WITH_UPDATES]:
                seed_everything(task.setup.seed)
                found.append(task.updates(task.copy_of(batch)))
        return [one for one in found if one is not None]

    def _at_sizes(self, sizes: list[int]) -> Batch:
        example = self._source.sample(0)
        ranks = [tensor.dim() for tensor in example.tensors]
        alike = [batch for batch in self._batches[: self._fixed_length] if [t.dim() for t in batch.tensors] == ranks]
        seed_everything(self._source.setup.seed)  # for its padding
        return ranges.at_sizes([example, *alike], self._source.ranges, sizes)

    def _record(
        self, task: Task, batches: Iterator[Batch], into: Recording, seed: int = 0, called: Collection[str] = ()
    ) -> None:
        with task.running():
            task.restore()
            task.state.rewind(called)
        attributes = task.state.snapshot()
        self._passes += 1
        for index, given in enumerate(batches):
            is_drawing = index >= len(self)  # then the number of inputs is still open
            how_far = f"input {index + 1}" if is_drawing else f"{index + 1} of {len(self)}"
            stages.announce("checking", how_far if self._passes == 1 else f"{how_far}, pass {self._passes}")
            batch = task.copy_of(given)
            arguments = Snapshot(batch) if self._calls_twice is None else None
            if index == 0:
                before = _contents(batch)
                into.inputs = [size for tensor in batch.tensors for size in tensor.shape] + sample_values(batch.tensors)
            with task.running():
                seed_everything(task.setup.seed + index + SEED_STRIDE * (seed + 1))
                seeded, started = random_state(), time.monotonic()
                into.add(task.observe(batch))
                into.call_ms = 1000 * (time.monotonic() - started)
                into.is_random |= has_drawn_since(seeded)
                if index == 0:
                    after = _contents(batch)
                    into.written = [path for path in after if not _is_same(before.get(path), after[path])]
                if arguments:
                    self._calls_twice = bool(arguments.changed())
                if index == 0 and self._calls_twice:
                    into.add(task.observe(batch))  # state that the model keeps in its arguments must carry over too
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


def _repeats_its_inputs(task: Task, varied: bool) -> bool:
    """Whether a later draw of the same size is the very batch that the mode was prepared with."""
    first, later = map_tensors(torch.Tensor.clone, task.sample(0)), task.sample(len(task.batches), varied)
    pairs = zip(first.tensors, later.tensors, strict=False)
    return all(a.layout != torch.strided or torch.equal(a, b) for a, b in pairs)
