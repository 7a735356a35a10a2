"""A cell's recording, and those of the eager models that it is judged by. Each is made only when it is needed."""

import dataclasses
import functools
import gc
import json
from collections.abc import Callable
from unittest import mock

import torch

from runner.records.errors import CellError
from runner.records.setup import Setup
from runner.worker import error_kinds
from runner.worker.check import tf32
from runner.worker.check.differences import Difference, differences, largest
from runner.worker.check.recording import Recording
from runner.worker.check.sequence import ALL_INPUTS, BUDGET_BYTES, CallSequence
from runner.worker.data.user_data import shared_file
from runner.worker.describe.fingerprints import sample_weights
from runner.worker.tasks.build import build_reference, load_source, reference_setup
from runner.worker.tasks.task import Task
from runner.worker.timing import footprint
from runner.worker.timing.allocator import give_back

REPEATS = 2
JITTER = 1e-5  # about the rounding that a deep network gathers in float32
# If eager is further than this from its more exact run, that run took another branch or drew other random numbers.
FURTHEST_IN_FLOAT32, FURTHEST_IN_HALF = 0.02, 0.2
HALF = {torch.float16, torch.bfloat16}
NEEDS_ITS_OWN_MODEL = "apply_to changes the model, so model.factory must make a new one each time"


@dataclasses.dataclass(frozen=True)
class Subject:
    """A timed cell, as its check needs it."""

    task: Task
    reference_device: torch.device


class References:
    def __init__(
        self, subject: Subject, fewest_inputs: int, open_ended: bool, resizes: bool, offered: Recording | None = None
    ) -> None:
        """`offered` is the baseline's recording of the same program. If it can stand for eager's, no twin is built."""
        task = self.task = subject.task
        self._initial_weights, self._device = task.initial_weights, subject.reference_device
        self.is_eager = task.setup.mode.is_eager and task.setup == reference_setup(task.setup)
        self.sequence, self._twin = CallSequence(task, resizes), task if self.is_eager else None
        self.is_shared = False  # eager's recording is the baseline's
        if offered and self._follows(offered, fewest_inputs):
            self.cell = self.sequence.record(task)
            self.eager = dataclasses.replace(offered, calls=offered.calls[: len(self.cell.calls)])
            is_close = largest(differences(self.cell, self.eager)).error <= self.tolerance(offered.output_dtypes)
            self.is_shared = is_close or task.setup.approximates or self.sequence.repeats(self.eager_task, offered)
            if not self.is_shared:  # eager is not the same here as in the baseline's process, or under these settings
                self.eager = self.sequence.record(self.eager_task)
        else:
            if task.setup.apply_to and not self.is_eager and self.shares_one_model:
                raise CellError("unsupported", NEEDS_ITS_OWN_MODEL)
            self.eager = self.sequence.begin(self.eager_task, fewest_inputs, open_ended)
            self.cell = self.eager if self.is_eager else self.sequence.record(task, 0, self.eager.changed_attributes)
            self.eager.updates = self.sequence.updates(self.eager_task)
            self.cell.updates = self.eager.updates if self.is_eager else self.sequence.updates(task)
        self.eager.weights = self.cell.weights = self._initial_weights
        weights = (task if self.is_shared else self.eager_task).model.parameters()
        self.dtypes = self.eager.output_dtypes | {one.dtype for one in weights} | {getattr(torch, task.setup.precision)}

    def _follows(self, offered: Recording, fewest_inputs: int) -> bool:
        setup = self.task.setup
        needs_its_own = not setup.mode.built_in or setup.apply_to or reference_setup(setup).is_lossy or self.task.trains
        if self.is_eager or needs_its_own or not offered.shared_calls or offered.weights != self._initial_weights:
            return False
        return self.sequence.follow(offered.shared_calls, fewest_inputs)

    @property
    def eager_task(self) -> Task:
        """The cell's twin: its own settings in eager."""
        self._twin = self._twin or self.build(self.task.setup)
        return self._twin

    @functools.cached_property
    def is_pure(self) -> bool:
        """Whether eager's results follow from its inputs alone: it draws no random numbers, and keeps no state."""
        return self.is_shared or self.sequence.is_pure(self.eager_task, self.eager)

    @property
    def ran_elsewhere(self) -> bool:
        """Whether eager ran on the CPU, and the cell did not."""
        return self._device != self.task.device and not self.is_shared

    @functools.cached_property
    def tf32_tolerance(self) -> float | None:
        device = self.task.device
        return tf32.TOLERANCE if device.type == "cuda" and tf32.is_used(self.eager_task, device) else None

    def tolerance(self, dtypes: set[torch.dtype]) -> float:
        """The largest error that passes as `close`, unless the model computes in TF32."""
        if torch.bfloat16 in dtypes:
            return 1e-2  # one unit in its last place is 0.8%
        return 1e-3 if torch.float16 in dtypes or (self.task.device.type == "cuda" and self.task.trains) else 1e-4

    def build(self, setup: Setup, dtype: torch.dtype | None = None) -> Task:
        """An eager model with the cell's initial weights. The references before it are freed, if they have no state."""
        task = self.task
        if self._twin and not self.is_eager and self.is_pure:
            self._twin = None
        gc.collect()  # a task is a reference cycle
        with task.running():
            task.state.rewind()  # the factory may hand out this very model again
        if task.device.type == "cuda":
            torch.cuda.empty_cache()  # or the new weights would split a large cached block that a step needs whole
        device = torch.device("cpu") if dtype == torch.float64 and task.device.type == "mps" else self._device
        if device.type == "cpu":
            _refuse_what_cannot_fit(task, dtype)
        reference = build_reference(setup, device, dtype)
        if reference.initial_weights != self._initial_weights:  # the factory ignores the seed
            reference.take_weights_of(task)
        return reference

    @functools.cached_property
    def exact(self) -> Recording | None:
        """Eager in float64 or, for a model of half precision, in float32."""
        return self._exact_on(ALL_INPUTS)

    def exact_in_one_call(self, call: int) -> Recording | None:
        """Eager with only that call more exact, where calls take much longer than building the model again."""
        is_worth_it = self.is_shared and self.task.setup.spares_steps_of(self.eager.call_ms)
        found = self._exact_on(slice(call, call + 1)) if is_worth_it else None
        if not found:
            return None
        calls = self.eager.calls
        return dataclasses.replace(self.eager, calls=[*calls[:call], *found.calls, *calls[call + 1 :]])

    def _exact_on(self, inputs: slice) -> Recording | None:
        setup, dtype = self.task.setup, torch.float32 if self.dtypes & HALF else torch.float64
        file = shared_file("exact", setup.program, self.eager.shared_calls, len(self.sequence), str(inputs), str(dtype))
        if self.is_shared and file.exists():
            return Recording.load(file)
        found = self._with_other_rounding(lambda: self.build(setup.changed(precision="float32"), dtype), inputs)
        if self.is_shared and found and found.bytes <= BUDGET_BYTES:
            found.save(file)
        return found

    @functools.cached_property
    def jittered(self) -> Recording | None:
        """Eager with its weights changed slightly, which changes every rounding after them."""
        return self._with_other_rounding(self.build_jittered, ALL_INPUTS)

    def gradient_sensitivity(self) -> float:
        """The largest error that the jitter causes in a gradient."""
        found = differences(self.jittered or self.eager, self.eager)
        return max((one.error for one in found if one.is_gradient and not one.problem), default=0)

    @functools.cached_property
    def repeated(self) -> list[list[Difference]]:
        """How eager differs from itself on the same inputs, from the same state and seed."""
        count = 0 if self.is_shared else REPEATS
        return [differences(self.sequence.record(self.eager_task), self.eager) for _ in range(count)]

    @functools.cached_property
    def reseeded(self) -> list[list[Difference]]:
        """How eager differs from itself on other seeds."""
        found: list[list[Difference]] = []
        for seed in range(1, 1 if self.is_shared else 1 + REPEATS):
            found.append(differences(self.sequence.record(self.eager_task, seed), self.eager))
            if not any(one.error for one in found[0]):  # it draws no random numbers
                break
        return found

    @functools.cached_property
    def shares_one_model(self) -> bool:
        return (self.build(self.task.setup) if self.is_eager else self.eager_task).written is self.task.written

    def can_be_built_afresh(self) -> bool:
        other = load_source(self.task.setup, torch.device("cpu")).module
        return other is not self.task.written and sample_weights(other) == self._initial_weights

    def _with_other_rounding(self, build: Callable[[], Task], inputs: slice) -> Recording | None:
        if self.shares_one_model:
            return None  # the cell's own model must not be changed
        try:
            recording = self.sequence.record(build(), inputs=inputs)
        except Exception as error:
            if error_kinds.is_infrastructure_error(error):
                raise
            return None
        furthest = FURTHEST_IN_HALF if self.dtypes & HALF or self.tf32_tolerance else FURTHEST_IN_FLOAT32
        eager = dataclasses.replace(self.eager, calls=self.eager.calls[inputs])
        found = differences(recording, eager)
        far = {one.call for one in found if one.key[0] == eager.kinds[0] and one.error > furthest}
        for call in far:
            recording.calls[call] = eager.calls[call]
        return recording if 2 * len(far) < len(recording.calls) else None

    def build_jittered(self) -> Task:
        task = self.build(self.task.setup)
        least = tf32.EPSILON if self.tf32_tolerance else JITTER
        unit = max(least, *(torch.finfo(dtype).eps for dtype in self.dtypes if dtype.is_floating_point))
        with torch.no_grad():
            for weight in (weight for weight in task.model.parameters() if weight.is_floating_point()):
                weight.mul_(1 + unit * (torch.rand(weight.shape, device=weight.device) * 2 - 1))
        task.take_weights_of(task)
        return task


def _refuse_what_cannot_fit(task: Task, dtype: torch.dtype | None) -> None:
    """A GPU raises when it is full. The host would swap, or kill some process."""
    needed = sum(weight.numel() * (dtype or weight.dtype).itemsize for weight in task.written.parameters())
    if needed > footprint.available_bytes():
        give_back()  # what the references before it have freed
        if needed > footprint.available_bytes():
            raise MemoryError(f"a reference needs {needed / 2**30:.1f} GB for its weights")


def has_random_weights(task: Task) -> bool:
    """Whether another seed gives other weights. It takes another model, so it is found out once for a group."""
    known = shared_file("has random weights", task.setup.model, task.setup.revision, task.initial_weights)
    if not known.exists():
        known.write_text(json.dumps(_differs_by_seed(task)))
    return json.loads(known.read_text())


def _differs_by_seed(task: Task) -> bool:
    """A factory may set its own seed, so that seed is shifted too."""
    setup, manual_seed = task.setup, torch.manual_seed
    gc.collect()
    with mock.patch("torch.manual_seed", lambda seed: manual_seed(seed + 1)):
        other = load_source(dataclasses.replace(setup, seed=setup.seed + 1), torch.device("cpu")).module
    return other is not task.written and sample_weights(other) != task.initial_weights
