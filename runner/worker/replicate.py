"""One cell in one process: the side of `protocol.Replicate` that has torch."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from runner.recipes.source import runtime_class
from runner.records.errors import CellError, UserError, suggest
from runner.records.explanation import Blame, Counted, Kernel
from runner.records.machine import Machine, Resolved
from runner.records.parts import Mode
from runner.records.protocol import Baseline, Checked, DevicePeaks, Replicate, Started, Usage
from runner.records.samples import Breakdown, Facts, HandedOver, Inspection, Ran
from runner.records.setup import Setup
from runner.records.together import Place
from runner.ways.cpu import pin_instance
from runner.worker import cuda, error_status, side_by_side
from runner.worker.check.fitness import named
from runner.worker.check.inspection import check_cell
from runner.worker.check.references import Subject
from runner.worker.data.user_data import FromFiles
from runner.worker.describe import environment, facts
from runner.worker.explain.breakdown import breakdown
from runner.worker.explain.ceiling import CeilingMeter
from runner.worker.explain.flops import count_work
from runner.worker.explain.layer_errors import layer_errors
from runner.worker.hand_over import hand_over
from runner.worker.preparation import Preparation, refuse_impossible
from runner.worker.recipe import hook
from runner.worker.state.growth import known_growth
from runner.worker.tasks.build import build_reference, build_task, reference_setup
from runner.worker.tasks.task import STEPS_BETWEEN_RESTORES, Task, ignore_phase
from runner.worker.timing.allocator import calls_until_heap_is_grown, cost_of_giving_back, make_steady
from runner.worker.timing.clock import clock_for
from runner.worker.timing.fed_timer import FedTimer
from runner.worker.timing.memory import MemoryMeter, PageFaultMeter
from runner.worker.timing.timer import NS_PER_MS, Timer
from runner.worker.together.data_parallel import DataParallel
from runner.worker.together.gradient_check import check_gradients
from runner.worker.together.peers import Peers, Ranks, open_store, start_process_group
from runner.worker.user_code import pinned_sources
from runner.worker.user_code.references import built_in, find
from runner.worker.user_code.threads import Threads


class TorchReplicate(Replicate):
    _task: Task
    _timer: Timer
    peers = Peers()
    _parallel: DataParallel | None = None
    _cores_used = 1.0
    _suspect: Mode | None = None  # until the model is built, a mode cannot be at fault

    def describe_machine(self) -> Machine:
        return environment.describe_machine()

    def validate(self, setup: Setup) -> str | None:
        sys.path[:0] = setup.import_paths
        try:
            if setup.model.is_script:  # importing it would run it
                _validate_mode(setup.mode)
                return None
            for reference in (*setup.model.functions.values(), *setup.task.functions.values()):
                find(reference)
            if validate := getattr(built_in("models", setup.model.code), "validate", None):
                validate(**setup.model.options)
            _validate_mode(setup.mode)
            if setup.model.options.get("dataset"):
                FromFiles(setup)
        except UserError as error:
            return str(error)
        return None

    def pin_sources(self, copies: dict[str, str]) -> None:
        pinned_sources.pin(copies)

    def open_store(self) -> int:
        self._store = open_store()
        return self._store.port

    def join(self, setup: Setup, resolved: Resolved, place: Place) -> None:
        if place.port:
            self.peers = Ranks(place.number, setup.processes, place.port)
        else:
            pin_instance(place.number, setup.processes, resolved.threads)

    def set_up(self, setup: Setup, resolved: Resolved) -> None:
        self._setup, self._resolved, self._device = setup, resolved, torch.device(resolved.device)
        self._threads = Threads(resolved.threads, is_named=setup.threads != "auto")
        self._keeps_memory = resolved.allocator == "steady" and self._device.type == "cpu"
        if resolved.allocator == "steady":
            make_steady()  # before the model is built
        sys.path[:0] = setup.import_paths
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
            torch.cuda.init()
        self._clock = clock_for(self._device)

    def start(self, setup: Setup, resolved: Resolved, trace_file: str, is_alone: bool = True) -> Started:
        """Build and prepare the model, and make its first calls: one for each batch size."""
        self.set_up(setup, resolved)
        self._trace = trace_file
        with contextlib.nullcontext() if is_alone else side_by_side.on_one_thread():
            started = self._start(setup, is_alone)
        return dataclasses.replace(started, can_start_beside_others=side_by_side.is_harmless(setup, resolved))

    def _start(self, setup: Setup, is_alone: bool) -> Started:
        self._memory, self._faults = MemoryMeter(self._device), PageFaultMeter()
        refuse_impossible(setup, self._device)
        if setup.ranks:
            start_process_group(self._device)  # before the user's code, which may make a DistributedSampler
        with self.peers.first_rank_first():
            self._task = build_task(self._setup, self._device)
        self._suspect = None if setup.is_as_written else setup.mode
        self._preparation = Preparation(self._task, self._clock)
        prepare_ms = self._preparation.run() / NS_PER_MS
        if is_alone:
            self._threads.reassert()
        task, clock, peers = self._task, self._clock, self.peers
        if setup.ranks:
            self._parallel = DataParallel(task)
        self._timer = FedTimer(task, clock, task.data, peers) if task.data else Timer(task, clock, peers)
        with self._preparation.first_calls():
            calls_ms = self._timer.first_calls()
        with peers.first_rank_first():
            self._growth = known_growth(task)
        task.hold_steady(self._growth.put_back)
        task.settle()
        self._required_calls = self._growth.ends_after
        end_compile_workers()
        has_phases = task.has_phases or bool(task.data and task.feed.loader) or clock.asynchronous
        dtype, convolves = facts.main_dtype(task), facts.has_convolutions(task.model)
        return Started(prepare_ms, calls_ms, has_phases, self._timer.steps_per_sample, dtype=dtype, convolves=convolves)

    def calls(self, count: int, duration_ms: float) -> list[float]:
        cpu_s, wall_s = time.process_time(), time.perf_counter()
        call = calls_until_heap_is_grown if self._keeps_memory else Timer.calls
        calls_ms = call(self._timer, max(count, self._required_calls), duration_ms)
        self._required_calls = 0
        self._cores_used = (time.process_time() - cpu_s) / (time.perf_counter() - wall_s)
        if self._task.data and self._task.feed.depth:
            self._cores_used += 1  # the loader's workers must not be pinned to the steps' core
        end_compile_workers()
        return calls_ms

    def seek(self, place: int) -> None:
        with self._preparation.first_calls():
            self._timer.seek(place)
        end_compile_workers()

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        with self._faults:
            return self._timer.turn(duration_ms, at_least, block)

    def steps_apart(self, count: int, block: int) -> list[float]:
        assert self._parallel
        self.peers.rotate_cores()
        with self._parallel.synchronizing(every=None):
            return self._timer.unrecorded_turn(count, block)

    def ran(self, lead_in: bool) -> Ran:
        return self._timer.ran(lead_in)

    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]:
        passes = (True, False) if self._clock.asynchronous else (True,)
        return [self._timer.phases(duration_ms, lead_in, synchronized) for synchronized in passes]

    def usage(self) -> Usage:
        self._memory.note_warmed_up()
        return self._usage(self._task.own_bytes)

    def _usage(self, own_bytes: int) -> Usage:
        room = cuda.room() if self._device.type == "cuda" else None
        added_mb, process_mb = self._memory.host_peaks_mb(own_bytes)
        return Usage(added_mb, room, self._cores_used, self._faults.share(), process_mb)

    def device_peaks(self) -> DevicePeaks:
        return self._memory.device_peaks(lambda: self._timer.calls(1, 0), self._task.own_bytes)

    def environment(self) -> dict[str, Any]:
        with self._task.running():
            return environment.describe(self._device) | environment.libraries(self._setup)

    def facts(self) -> Facts:
        with self._alone():
            found, cost = facts.gather(self._task), cost_of_giving_back(self._timer) if self._keeps_memory else None
        return dataclasses.replace(
            found,
            allocator_cost=cost,
            recipe_inputs=self._task.recipe_inputs,
            finds_unused=bool(self._parallel and self._parallel.finds_unused),
            growth=self._growth,
            overflowing=self._task.overflowing,
            overruled_threads=self._threads.overruled,
        )

    def breakdown(self, is_first: bool) -> Breakdown:
        with self._alone():
            return breakdown(self._task, self._preparation, self._clock, Path(self._trace), is_first)

    def check(self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool) -> Checked:
        across = check_gradients(self._parallel, self.peers) if self._parallel and self.peers.size > 1 else None
        if self.peers.rank:
            return Checked(None, Inspection())
        with self._alone():
            checked = self._check(baseline, is_baseline, is_alone, on_cpu, evaluates)
        return Checked(checked.check, dataclasses.replace(checked.inspection, gradient_check=across))

    def _check(self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool) -> Checked:
        setup = self._setup
        has_metric = self._task.source.metric or setup.model.options.get("dataset")
        if is_alone and setup == reference_setup(setup) and not setup.is_lossy and not has_metric:
            return Checked(None, Inspection())
        frozen = [(file, line) for file, line in self._task.ways.FACTS.get("frozen", ())]
        subject = Subject(self._task, torch.device("cpu") if on_cpu else self._device)
        try:
            return check_cell(subject, self._clock, baseline, is_baseline, frozen, evaluates)
        except CellError as error:
            if error.status != "wrong" or not frozen:
                raise
            raise CellError("wrong", f"{error.reason}; tracing froze a value at {named(frozen[0])}") from error

    def hand_over(self, folder: str, way: str, summary: str) -> HandedOver:
        with self._alone():
            return hand_over(self._task, self._preparation, Path(folder), way, summary)

    def count_work(self) -> Counted:
        return count_work(self._setup, self._device)

    def layer_errors(self, blames_mode: bool) -> Blame:
        return layer_errors(self._setup, self._resolved, blames_mode)

    def find_ceiling(self, dtype: str, convolves: bool) -> Kernel:
        self._ceiling = CeilingMeter(self._setup, self._resolved, self._clock, dtype, convolves)
        end_compile_workers()
        return self._ceiling.kernel

    def ceiling_turn(self, duration_ms: float) -> float:
        return self._ceiling.turn(duration_ms)

    def classify_error(self, error: BaseException) -> CellError:
        return error_status.classify_error(error, self._suspect, self._run_eager)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """Turn off synchronization between ranks, for work that the first rank does while the others are paused."""
        with (
            self.peers.alone(),
            self._parallel.synchronizing(every=None) if self._parallel else contextlib.nullcontext(),
        ):
            yield

    def _run_eager(self, until_divergence: bool) -> None:
        reference = build_reference(self._setup, self._device)
        with reference.running():
            for _ in range(STEPS_BETWEEN_RESTORES + 1 if until_divergence else 1):
                for index in range(len(reference.batches)):
                    reference.step(reference.draw(index), ignore_phase)
                    reference.refuse_nonfinite()


def _validate_mode(mode: Mode) -> None:
    runtime_class(mode) if mode.built_in else find(mode.code)
    if unknown := hook(mode, "unknown_option")(**mode.options):
        key, known = unknown
        raise UserError(f"mode.{key}={mode.options[key]} does not exist. {suggest(mode.options[key], known)}")


def end_compile_workers() -> None:
    """Shut down Inductor's compile workers.

    For a GPU they start even on a cache hit, and they would import torch during the timed turns.
    """
    if module := sys.modules.get("torch._inductor.async_compile"):
        module.shutdown_compile_workers()
