"""A task in a replicate: the runner builds the model, and takes each step itself."""

import contextlib
import dataclasses
import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import CellError
from runner.records.machine import Resolved
from runner.records.parts import Mode
from runner.records.paths import project_of
from runner.records.protocol import Baseline, Checked, Started
from runner.records.samples import Facts, HandedOver, Inspection, Ran
from runner.records.setup import Setup
from runner.worker import error_status, side_by_side, stages
from runner.worker.check.inspection import check_cell, only_sample_outputs
from runner.worker.check.references import Subject
from runner.worker.data.user_data import FromFiles
from runner.worker.describe import environment, facts
from runner.worker.hand_over.folder import hand_over
from runner.worker.preparation import Preparation
from runner.worker.state.growth import known_growth
from runner.worker.tasks.build import build_reference, build_task, reference_setup
from runner.worker.tasks.task import STEPS_BETWEEN_RESTORES, Task, ignore_phase
from runner.worker.timing import footprint, without_torch
from runner.worker.timing.allocator import calls_until_heap_is_grown, cost_of_giving_back, give_back
from runner.worker.timing.clock import Clock
from runner.worker.timing.fed_timer import FedTimer
from runner.worker.timing.timer import NS_PER_MS, Timer, compilations
from runner.worker.together.data_parallel import DataParallel
from runner.worker.together.gradient_check import check_gradients
from runner.worker.together.peers import Peers, start_process_group
from runner.worker.user_code import revision
from runner.worker.user_code.reads import Reads
from runner.worker.user_code.references import built_in, find
from runner.worker.user_code.threads import Threads
from runner.worker.workload import Workload
from runner.workloads.task.worker.steps import TaskSteps


class TaskWorkload(Workload):
    task: Task
    _timer: Timer
    _required_calls = 0  # before the work of a step stops growing
    _step_ms = 0.0  # of the latest turn
    _parallel: DataParallel | None = None
    _suspect: Mode | None = None  # until the model is built, a mode cannot be at fault

    def __init__(self, setup: Setup, resolved: Resolved, clock: Clock, peers: Peers) -> None:
        super().__init__(setup, resolved, clock, peers)
        self._threads = Threads(resolved.threads, is_named=setup.threads != "auto")
        self._keeps_memory = resolved.allocator == "steady" and self.device.type == "cpu"
        started_in = Path.cwd()
        self._folders = revision.enter(setup)
        self._reads = Reads(started_in, project_of(started_in), *self._folders, *revision.trees(setup))

    @staticmethod
    def validate(setup: Setup) -> None:
        for reference in (*setup.model.functions.values(), *setup.task.functions.values()):
            find(reference)
        if validate := getattr(built_in("models", setup.model.code), "validate", None):
            validate(**setup.model.options)
        if setup.model.options.get("dataset"):
            FromFiles(setup)

    def start(self, is_alone: bool) -> Started:
        """Build and prepare the model, and make its first calls: one for each batch size."""
        with self._watching_its_files() if is_alone else side_by_side.on_one_thread():
            prepare_ms = self._build()
            if is_alone:
                self._threads.reassert()
            calls_ms = self._first_calls()
        task = self.task
        waits_for_data = bool(task.data and task.feed.loader)
        return Started(
            prepare_ms,
            calls_ms,
            has_phases=task.has_phases or waits_for_data or self.clock.asynchronous,
            steps_per_sample=self._timer.steps_per_sample,
            can_start_beside_others=side_by_side.is_harmless(self.setup, self.resolved),
            dtype=facts.main_dtype(list(task.model.parameters()) or task.batches[0].inputs),
            convolves=facts.has_convolutions(task.model),
            needs_warming=bool(self._required_calls or compilations()) and self.setup.mode.is_eager,
        )

    def warm_up(self, count: int, duration_ms: float) -> list[float]:
        count, self._required_calls = max(count, self._required_calls), 0
        if self._keeps_memory:
            return calls_until_heap_is_grown(self._timer, count, duration_ms)
        return self._timer.calls(count, duration_ms)

    def step_once(self) -> None:
        self._timer.calls(1, 0)

    def seek(self, place: int) -> None:
        with self._preparation.first_calls():
            self._timer.seek(place)

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        steps_ms = self._timer.turn(duration_ms, at_least, block)
        self._step_ms = steps_ms[-1]
        return steps_ms

    def steps_apart(self, count: int, block: int) -> list[float]:
        assert self._parallel
        with self._parallel.synchronizing(every=None):
            return self._timer.unrecorded_turn(count, block)

    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]:
        passes = (True, False) if self.clock.asynchronous else (True,)
        return [self.task.in_phases(self._timer.phases(duration_ms, lead_in, synchronized)) for synchronized in passes]

    def ran(self, lead_in: bool) -> Ran:
        return self._timer.ran(lead_in)

    @property
    def own_bytes(self) -> int:
        return self.task.own_bytes

    @property
    def imports(self) -> str | None:
        if super().imports != footprint.DYNAMO:
            return super().imports
        if self.task.trains or self.setup.model.code == "torchvision":
            return footprint.DYNAMO if "torch._dynamo" in sys.modules else None
        return footprint.stage_for(self._imported)

    def peak_without_torch_mb(self) -> float | None:
        return without_torch.peak_mb(self.task, self._preparation)

    @property
    def has_helpers(self) -> bool:
        return bool(self.task.data and self.task.feed.depth)

    def environment(self) -> dict[str, Any]:
        with self.task.running():
            return environment.describe(self.device) | environment.libraries(self.setup)

    def facts(self) -> Facts:
        task = self.task
        revision.refuse_files_of_the_working_tree(self.setup, self._reads)
        with self._alone():
            has_time = not self.setup.spares_steps_of(self._step_ms)
            looks_for_parts = not (self.setup.limit.is_tight_for(self._step_ms) or task.new_tokens)
            found = facts.gather(task, has_time or not self.setup.as_shipped, looks_for_parts)
            allocator_cost = cost_of_giving_back(self._timer) if self._keeps_memory and has_time else None
        # These two were not left to the recipe here, but are where it is handed over.
        resolved = dataclasses.replace(task.recipe_inputs.resolved, allocator=self.resolved.allocator)
        inputs = dataclasses.replace(task.recipe_inputs, resolved=resolved, call_has_gradients=task.call_has_gradients)
        return dataclasses.replace(
            found,
            allocator_cost=allocator_cost,
            recipe_inputs=inputs,
            files=self._reads.digests(*self._folders),
            folders=self._reads.folders(*self._folders),
            finds_unused=bool(self._parallel and self._parallel.finds_unused),
            growth=self._growth,
            overflowing=task.overflowing,
            overruled_threads=self._threads.overruled,
        )

    def check(self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool) -> Checked:
        across_ranks = None
        if self._parallel and self.peers.size > 1:
            across_ranks = check_gradients(self._parallel, self.peers)
        if self.peers.rank:
            return Checked(None, Inspection())
        with self._alone():
            checked = self._check(baseline, is_baseline, is_alone, on_cpu, evaluates)
        return Checked(checked.check, dataclasses.replace(checked.inspection, gradient_check=across_ranks))

    def hand_over(self, folder: str, way: str, summary: str) -> HandedOver:
        if self.peers.rank:
            return HandedOver(None, [], False)
        with self._alone():
            return hand_over(self.task, self._preparation, self.resolved, Path(folder), way, summary)

    def classify_error(self, error: BaseException) -> CellError:
        found = error_status.classify_error(error, self._suspect, self._run_eager)
        key = re.search(r"unexpected keyword argument '(\w+)'", found.reason)
        if key and found.status == "failed" and self.setup.model.options.get("data"):
            fix = f"each key of a batch from model.data is passed to the model, so leave `{key[1]}` out"
            return CellError("failed", f"{found.reason}; {fix}, or yield (inputs, targets)")
        return found

    @contextlib.contextmanager
    def timed_steps(self) -> Iterator[TaskSteps | None]:
        if self.peers.rank:
            yield None
            return
        with self._alone(), TaskSteps(self.task, self._preparation).running() as steps:
            yield steps

    @contextlib.contextmanager
    def eager_steps(self) -> Iterator[TaskSteps]:
        with TaskSteps(self._reference).running() as steps:
            yield steps

    def exact_task(self) -> Task:
        return build_reference(self.setup.lossless, self.device)

    @functools.cached_property
    def _reference(self) -> Task:
        return build_reference(self.setup, self.device)

    def _watching_its_files(self) -> contextlib.AbstractContextManager[None]:
        setup = self.setup
        if not setup.runs_own_code:
            return contextlib.nullcontext()
        return self._reads.watching_c_code(str([setup.model.options, setup.task.options]))

    def _build(self) -> float:
        """Build the task and prepare its model. Returns the milliseconds that preparing took."""
        if self.setup.ranks:
            start_process_group(self.device)  # before the user's code, which may make a DistributedSampler
        stages.announce("building the model")
        with self.peers.first_rank_first(), footprint.noting_imports() as self._imported:
            self.task = build_task(self.setup, self.device)
        if self.device.type != "cpu":
            give_back()  # the host's copy of the weights, which a steady allocator would keep
        self._suspect = None if self.setup.is_as_written else self.setup.mode
        self._preparation = Preparation(self.task, self.clock)
        return self._preparation.run() / NS_PER_MS

    def _first_calls(self) -> list[float]:
        task, clock, peers = self.task, self.clock, self.peers
        stages.announce("compiling" if self.setup.mode.uses_inductor else "warming up")
        if self.setup.ranks:
            self._parallel = DataParallel(task)
        self._timer = FedTimer(task, clock, task.data, peers) if task.data else Timer(task, clock, peers)
        with self._preparation.first_calls():
            calls_ms = self._timer.first_calls()
        with peers.first_rank_first():
            self._growth = known_growth(task)
        task.hold_steady(self._growth.put_back)
        task.settle()
        self._required_calls = self._growth.ends_after
        return calls_ms

    def _check(self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool) -> Checked:
        setup = self.setup
        has_metric = self.task.source.metric or setup.model.options.get("dataset")
        if is_alone and setup == reference_setup(setup) and not setup.is_lossy and not has_metric:
            return only_sample_outputs(self.task)
        frozen = [(file, line) for file, line in self.task.ways.FACTS.get("frozen", ())]
        subject = Subject(self.task, torch.device("cpu") if on_cpu else self.device)
        return check_cell(subject, self.clock, baseline, is_baseline, frozen, evaluates)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """Turn off synchronization between ranks, for work that only the first rank does."""
        unsynchronized = self._parallel.synchronizing(every=None) if self._parallel else contextlib.nullcontext()
        with self.peers.alone(), unsynchronized:
            yield

    def _run_eager(self, until_divergence: bool) -> None:
        reference = build_reference(self.setup, self.device)
        cycles = STEPS_BETWEEN_RESTORES + 1 if until_divergence else 1
        with reference.running():
            for _ in range(cycles):
                for index in range(len(reference.batches)):
                    reference.step(reference.draw(index), ignore_phase)
                    reference.refuse_nonfinite()


WORKLOAD = TaskWorkload
