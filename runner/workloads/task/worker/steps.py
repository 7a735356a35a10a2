"""A task's steps, one at a time, for the tools that explain them."""

import contextlib
import functools
import itertools
import time
from collections.abc import Iterator

import torch

from runner.records.samples import DATA, Operator
from runner.ways.aliases import unwrapped
from runner.worker.data import counting
from runner.worker.data.feed import STRATA
from runner.worker.data.source import Batch
from runner.worker.explain.holdings import bytes_of
from runner.worker.explain.operators import by_name
from runner.worker.explain.steps import Step, Steps, Taken, Watch
from runner.worker.preparation import Preparation
from runner.worker.recipe import hook
from runner.worker.tasks.task import STEPS_BETWEEN_RESTORES, Task

MOST_BLOCKS, ENOUGH_S = 4, 5  # of the user's batches, if those differ


class TaskSteps(Steps):
    def __init__(self, task: Task, preparation: Preparation | None = None) -> None:
        self._task, self._preparation, self._count = task, preparation, 0
        self.setup, self.device, self.trains = task.setup, task.device, task.trains
        self.models, self.cycle = {"": task.model}, len(task.batches)
        is_a_module = unwrapped(task.written) is task.written
        self.runs_module_by_module = task.setup.is_plain_python and is_a_module
        self.has_usual_phases = task.has_layer_times

    @contextlib.contextmanager
    def running(self) -> Iterator["TaskSteps"]:
        task = self._task
        if task.data and task.feed.loader:
            self.own_code_phases, self.loader = (DATA,), task.feed.data_loader
        with task.running():
            task.restore()
            yield self
            task.restore()

    def take(self, watch: Watch) -> Taken:
        self._restore_if_due()
        batch, _ = self._task.next_step()
        return self._take_on(batch, watch)

    def take_largest(self, watch: Watch) -> Taken:
        self._task.put_state_back()
        self._task.result = None
        return self._take_on(self._largest_batch, watch)

    def take_with_loading(self, watch: Watch) -> Taken:
        self._restore_if_due()
        self._task.put_state_back()
        with watch:
            self._task.fed_step(self._task.fetch, watch.mark)
        return Taken()

    def representative(self) -> Iterator[Step]:
        """The timed batches, or blocks of the user's if those vary: the work need not be proportional to size."""
        for batch in self._representative_batches():
            self._task.put_state_back()
            yield functools.partial(self._take_on, batch)

    def operators_of_its_runtime(self, steps: int) -> list[Operator]:
        """There are none for a cell that runs in parts, as parts keep no file that could be profiled."""
        if not (self._preparation and self._preparation.is_loaded):
            return []
        runtime, inputs = self._task.recipe.runtime, self._task.model_call().tensors
        calls = hook(self.setup.mode, "operators")(runtime, self._preparation.folder / runtime.file, inputs, steps)
        return by_name(calls or [], steps)

    @property
    def is_machine_code(self) -> bool:
        return self._task.recipe.runtime.is_machine_code

    @property
    def weights(self) -> list[torch.Tensor]:
        return [*self._task.stepped.parameters(), *self._task.stepped.buffers()]

    def _take_on(self, batch: Batch, watch: Watch) -> Taken:
        with watch:
            self._task.step(batch, watch.mark)
        elements = self._task.micro_batches * counting.elements(batch)
        return Taken(input_elements=elements, input_bytes=bytes_of(batch.tensors))

    def _restore_if_due(self) -> None:
        self._count += 1
        if self._count % (STEPS_BETWEEN_RESTORES * self.cycle) == 0:
            self._task.restore()

    def _representative_batches(self) -> Iterator[Batch]:
        task = self._task
        if not (task.data and task.data.survey.varies):
            yield from task.batches
            return
        deadline = time.monotonic() + ENOUGH_S
        for _ in range(MOST_BLOCKS):
            yield from (task.fetch() for _ in range(STRATA))
            if time.monotonic() > deadline:
                return

    @functools.cached_property
    def _largest_batch(self) -> Batch:
        task = self._task
        others = range(1, 1 + len(task.data.survey.checked)) if task.data and task.data.survey.varies else ()
        return max(itertools.chain(task.batches, map(task.draw, others)), key=counting.elements)
