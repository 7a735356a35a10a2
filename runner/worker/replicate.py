"""One cell in one process: the side of `protocol.Replicate` that has torch. A `Workload` takes the steps."""

import dataclasses
import functools
import importlib
import sys
import time
from pathlib import Path
from typing import Any

import torch

from runner import system
from runner.recipes.source import runtime_class
from runner.records.errors import CellError, UserError, suggest
from runner.records.explanation import Blame, Counted, Kernel, PhaseProfile
from runner.records.machine import Machine, Resolved
from runner.records.parts import Mode
from runner.records.protocol import ARCHITECTURES, Baseline, Checked, DevicePeaks, Replicate, Started, Usage
from runner.records.samples import BetweenEpochs, Breakdown, Facts, HandedOver, Ran
from runner.records.setup import Setup
from runner.records.together import Place
from runner.records.workloads import worker_module
from runner.ways.cpu import pin_instance
from runner.worker import cuda, error_status, main_thread
from runner.worker.describe import environment
from runner.worker.explain.breakdown import breakdown
from runner.worker.explain.ceiling import CeilingMeter
from runner.worker.explain.flops import count_work
from runner.worker.explain.functions import Workers, profile_functions
from runner.worker.explain.layer_errors import layer_errors
from runner.worker.preparation import refuse_impossible
from runner.worker.recipe import hook
from runner.worker.timing.allocator import make_steady
from runner.worker.timing.clock import clock_for
from runner.worker.timing.memory import MemoryMeter, PageFaultMeter
from runner.worker.together.peers import Peers, Ranks, open_store
from runner.worker.user_code import pinned_sources, revision
from runner.worker.user_code.references import find
from runner.worker.workload import Workload


class TorchReplicate(Replicate):
    workload: Workload  # from `set_up` on
    _peers = Peers()
    _cores_used = 1.0

    def describe_machine(self) -> Machine:
        return environment.describe_machine()

    def validate(self, setup: Setup, only_its_mode: bool = False) -> str | None:
        revision.enter(setup)
        try:
            if not only_its_mode:
                _workload_class(setup).validate(setup)
            _validate_mode(setup.mode)
        except UserError as error:
            return str(error)
        return None

    def imported_architectures(self) -> list[str]:
        return [name for name in sys.modules if name.startswith(ARCHITECTURES)]

    def pin_sources(self, copies: dict[str, str]) -> None:
        pinned_sources.pin(copies)

    def open_store(self) -> int:
        self._store = open_store()
        return self._store.port

    def join(self, setup: Setup, resolved: Resolved, place: Place) -> None:
        if place.port:
            self._peers = Ranks(place.number, setup.processes, place.port)
        else:
            pin_instance(place.number, setup.processes, resolved.threads)

    def set_up(self, setup: Setup, resolved: Resolved) -> None:
        device = torch.device(resolved.device)
        if resolved.allocator == "steady":
            make_steady()  # before the model is built
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.cuda.init()
            main_thread.call(functools.partial(torch.cuda.set_device, device))  # each thread has its own
        make = functools.partial(_workload_class(setup), setup, resolved, clock_for(device), self._peers)
        self.workload = main_thread.call(make)

    def own_device(self) -> str:
        return self.workload.own_device()

    def start(self, setup: Setup, resolved: Resolved, trace_file: str, is_alone: bool = True) -> Started:
        self.set_up(setup, resolved)
        if setup.limit.memory_mb and system.peak_resident_bytes() is None:
            raise CellError("failed", "this system does not tell a process's memory; leave out limit.memory_mb")
        self._trace = Path(trace_file)
        self._memory, self._faults = MemoryMeter(self.workload.device), PageFaultMeter()
        refuse_impossible(setup, self.workload.device)
        started = self.workload.start(is_alone)
        _end_compile_workers()
        return started

    def calls(self, count: int, duration_ms: float) -> list[float]:
        cpu_s, wall_s = time.process_time(), time.perf_counter()
        calls_ms = self.workload.warm_up(count, duration_ms)
        self._cores_used = (time.process_time() - cpu_s) / (time.perf_counter() - wall_s)
        if self.workload.has_helpers:
            self._cores_used += 1  # they must not be pinned to the steps' core
        _end_compile_workers()
        return calls_ms

    def seek(self, place: int) -> None:
        self.workload.seek(place)
        _end_compile_workers()

    def advance_to(self, step: int) -> None:
        self.workload.advance_to(step)

    def turn(self, duration_ms: float, at_least: int, block: int) -> list[float]:
        with self._faults:
            return self.workload.turn(duration_ms, at_least, block)

    def steps_apart(self, count: int, block: int) -> list[float]:
        self._peers.rotate_cores()
        return self.workload.steps_apart(count, block)

    def between_epochs(self, most_ms: float, awaited: dict[str, int] | None) -> BetweenEpochs | None:
        return self.workload.between_epochs(most_ms, awaited)

    def ran(self, lead_in: bool) -> Ran:
        return self.workload.ran(lead_in)

    def phases(self, duration_ms: float, lead_in: bool) -> list[dict[str, float]]:
        return self.workload.phases(duration_ms, lead_in)

    def usage(self) -> Usage:
        self._memory.note_warmed_up()
        room = cuda.room() if self.workload.device.type == "cuda" else None
        workload = self.workload
        added_mb, process_mb = self._memory.host_peaks_mb(workload.own_bytes, workload.imports)
        process_mb = workload.peak_without_torch_mb() or process_mb
        return Usage(added_mb, room, self._cores_used, self._faults.share(), process_mb)

    def device_peaks(self, in_a_new_step: bool = True) -> DevicePeaks:
        return self._memory.device_peaks(self.workload.step_once if in_a_new_step else None, self.workload.own_bytes)

    def environment(self) -> dict[str, Any]:
        return self.workload.environment() | {"modules": environment.imported_modules()}

    def facts(self) -> Facts:
        setup = self.workload.setup
        is_for_throughput = setup.goal == "throughput" or setup.processes > 1
        return dataclasses.replace(self.workload.facts(), is_for_throughput=is_for_throughput)

    def check(self, baseline: Baseline, is_baseline: bool, is_alone: bool, on_cpu: bool, evaluates: bool) -> Checked:
        return self.workload.check(baseline, is_baseline, is_alone, on_cpu, evaluates)

    def hand_over(self, folder: str, way: str, summary: str) -> HandedOver:
        return self.workload.hand_over(folder, way, summary)

    def breakdown(self, is_first: bool) -> Breakdown:
        with self.workload.timed_steps() as steps:
            return breakdown(steps, self.workload.clock, self._trace, is_first) if steps else Breakdown()

    def profile_functions(self) -> list[PhaseProfile]:
        with Workers().profiling() as workers, self.workload.eager_steps() as steps:
            return profile_functions(steps, workers) if steps else []

    def count_work(self) -> Counted:
        with self.workload.eager_steps() as steps:
            return count_work(steps) if steps else Counted()

    def layer_errors(self, blames_mode: bool) -> Blame:
        workload = self.workload
        return layer_errors(workload.setup, workload.resolved, workload.exact_task, blames_mode)

    def find_ceiling(self, dtype: str, convolves: bool) -> Kernel:
        workload = self.workload
        self._ceiling = CeilingMeter(workload.setup, workload.resolved, workload.clock, dtype, convolves)
        _end_compile_workers()
        return self._ceiling.kernel

    def ceiling_turn(self, duration_ms: float) -> float:
        return self._ceiling.turn(duration_ms)

    def classify_error(self, error: BaseException) -> CellError:
        if hasattr(self, "workload"):
            return self.workload.classify_error(error)
        return error_status.classify_error(error)


def _workload_class(setup: Setup) -> type[Workload]:
    return importlib.import_module(worker_module(setup)).WORKLOAD


def _validate_mode(mode: Mode) -> None:
    if mode.built_in:
        runtime_class(mode)
    else:
        find(mode.code)
    if unknown := hook(mode, "unknown_option")(**mode.options):
        key, known = unknown
        raise UserError(f"mode.{key}={mode.options[key]} does not exist. {suggest(mode.options[key], known)}")


def _end_compile_workers() -> None:
    """Shut down Inductor's compile workers.

    For a GPU they start even on a cache hit, and they would import torch during the timed turns.
    """
    if module := sys.modules.get("torch._inductor.async_compile"):
        module.shutdown_compile_workers()
