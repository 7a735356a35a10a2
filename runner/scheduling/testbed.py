"""Where a group's replicates run."""

import contextlib
import dataclasses
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol

import psutil

from runner import system
from runner.machine import host
from runner.machine.misfits import misfits
from runner.machine.monitor import Monitor
from runner.processes.connection import LiveReplicate, OutOfTimeError
from runner.processes.pool import RECORDINGS, Pool
from runner.records.codec import plain
from runner.records.errors import CellError, UserError
from runner.records.machine import Machine, Resolved
from runner.records.protocol import ANSWERS, Started
from runner.records.results import PlannedCell
from runner.records.samples import CellSamples, GroupSamples
from runner.records.workloads import kind_of
from runner.storage.folder import SweepFolder

RESERVE_MB = 300


class Testbed(Protocol):
    """The processes, memory and clock that the scheduler uses. Tests replace it with a scripted one."""

    on_accelerator: bool

    def start(self, cell: PlannedCell, template: int, cold: bool) -> tuple[LiveReplicate, Started]:
        """Start a replicate and build its model. `cold` empties the cell's caches first."""

    def start_side_by_side(self, cells: list[PlannedCell], template: int) -> dict[str, tuple[LiveReplicate, Started]]:
        """Start the cells in parallel, and return by cell id the replicates that did not fail."""

    def without_model(self, cell: PlannedCell, template: int) -> LiveReplicate:
        """Start a replicate and call only its `set_up`."""

    def until(self, deadline_s: float) -> contextlib.AbstractContextManager[None]:
        """Within this context, replicates raise OutOfTimeError after `deadline_s`, or after an earlier deadline."""

    def recording_file(self, cell: PlannedCell) -> str: ...
    def answers_file(self, cell: PlannedCell) -> str: ...
    def has_room(self, for_mb: float) -> bool: ...
    def share_a_core(self, replicates: list[LiveReplicate]) -> None: ...
    def now_s(self) -> float: ...

    def wait(self, seconds: float) -> None:
        """Do nothing for a while. Raises OutOfTimeError after the deadline."""


class LocalTestbed(Testbed):
    def __init__(self, pool: Pool, folder: SweepFolder, cells: Sequence[PlannedCell], copies: dict[str, str]) -> None:
        self._pool, self._folder, self._copies = pool, folder, copies
        self._cells: list[PlannedCell] = []
        self._machines: dict[str, Machine] = {}
        self._resolved: dict[str, Resolved] = {}
        self.add(cells)
        self._devices = {
            self._machines[cell.id].devices[own.device] for cell in cells for own in self._processes_of(cell)
        }
        self.on_accelerator = self._devices != {"cpu"}
        self._gpu_uuid = min(self._devices - {"cpu", "mps"}, default=None)

    def add(self, cells: Sequence[PlannedCell]) -> None:
        """Add cells that use the same devices."""
        self._cells += [cell for cell in cells if cell.id not in self._machines]
        self._machines |= {cell.id: self._pool.machines()[cell.setup.interpreter] for cell in cells}
        self._resolved |= {cell.id: self._machines[cell.id].resolve(cell.setup) for cell in cells}

    def devices_to_lock(self) -> list[str]:
        """Return the group's GPUs or, for a group on the CPU, every device, since all of them use the CPU."""
        if "cpu" in self._devices:
            return [device for machine in self._machines.values() for device in machine.devices.values()]
        return list(self._devices)

    def monitor(self, say: Callable[[str], None]) -> Monitor:
        threads = (self._cores_of(cell) for cell in self._cells if self._resolved[cell.id].device == "cpu")
        return Monitor(self._gpu_uuid, max(threads, default=1), say)

    def close(self) -> None:
        for name in (RECORDINGS, *(cell.id for cell in self._cells)):
            self._pool.forget(name, builds_too=False)

    def completed(self, samples: GroupSamples) -> GroupSamples:
        """Add the host's environment and what was thrown away, and name any library that may explain a failure."""
        measured = (cell for cell in self._cells if cell.id in samples.cells)
        cells = {cell.id: self._with_environment(cell, samples.cells[cell.id]) for cell in measured}
        built = {machine.lock.id: machine.lock for machine in self._used_machines() if not machine.problem}
        packages = next((one.packages for one in built.values()), {})
        return dataclasses.replace(samples, cells=cells, packages=packages, locks=built)

    def start(self, cell: PlannedCell, template: int, cold: bool) -> tuple[LiveReplicate, Started]:
        if cold:
            self._pool.forget(cell.id)
        with contextlib.ExitStack() as on_error:
            replicate, answer = self._begin(cell, template, on_error, is_alone=True)
            started = answer()
            on_error.pop_all()
        return replicate, started

    def start_side_by_side(self, cells: list[PlannedCell], template: int) -> dict[str, tuple[LiveReplicate, Started]]:
        begun, started = {}, {}
        with contextlib.ExitStack() as on_error:
            for cell in cells:
                with contextlib.suppress(CellError):
                    begun[cell.id] = self._begin(cell, template, on_error, is_alone=False)
            for cell_id, (replicate, answer) in begun.items():
                with contextlib.suppress(CellError):  # the failed replicate is closed already
                    started[cell_id] = replicate, answer()
            on_error.pop_all()
        return started

    def without_model(self, cell: PlannedCell, template: int) -> LiveReplicate:
        with contextlib.ExitStack() as on_error:
            needs_its_ranks = cell.setup.ranks and kind_of(cell.setup).is_whole_program
            replicate = self._connect(cell, template, on_error, self._team_of(cell) if needs_its_ranks else None)
            replicate.set_up(cell.setup, self._resolved[cell.id])
            on_error.pop_all()
        return replicate

    @contextlib.contextmanager
    def until(self, deadline_s: float) -> Iterator[None]:
        before, self._pool.deadline = self._pool.deadline, min(self._pool.deadline, deadline_s)
        try:
            yield
        finally:
            self._pool.deadline = before

    def recording_file(self, cell: PlannedCell) -> str:
        return str(self._pool.scratch / RECORDINGS / f"{cell.id}.pt")

    def answers_file(self, cell: PlannedCell) -> str:
        """Among the cell's builds, which a search keeps for `resume`."""
        return str(self._pool.built_by(cell.id) / ANSWERS)

    def has_room(self, for_mb: float) -> bool:
        return host.available_memory_mb() > 2 * for_mb + RESERVE_MB  # twice: the check builds a second model

    def share_a_core(self, replicates: list[LiveReplicate]) -> None:
        """Pin the replicates to one core if all cells use one CPU thread. Two cores can differ by 40% for seconds."""
        if (
            sys.platform == "linux"
            and all(self._cores_of(cell) == 1 for cell in self._cells)
            and not self.on_accelerator
        ):
            core = psutil.Process().cpu_num()  # the kernel has just scheduled us here, so it is likely free
            for replicate in replicates:
                with contextlib.suppress(OSError):
                    system.pin(replicate.pid, {core})

    def now_s(self) -> float:
        return time.monotonic()

    def wait(self, seconds: float) -> None:
        if self.now_s() > self._pool.deadline:
            raise OutOfTimeError
        time.sleep(seconds)

    def _begin(
        self, cell: PlannedCell, template: int, on_error: contextlib.ExitStack, is_alone: bool
    ) -> tuple[LiveReplicate, Callable[[], Started]]:
        team = self._team_of(cell) if cell.setup.ranks or cell.setup.instances > 1 else None
        replicate, trace_file = self._connect(cell, template, on_error, team), str(self._folder.trace(cell.id))
        return replicate, replicate.begin_start(cell.setup, self._resolved[cell.id], trace_file, is_alone)

    def _used_machines(self) -> Iterable[Machine]:
        return {cell.setup.interpreter: self._machines[cell.id] for cell in self._cells}.values()

    def _processes_of(self, cell: PlannedCell) -> list[Resolved]:
        return self._machines[cell.id].for_each_process(cell.setup)

    def _cores_of(self, cell: PlannedCell) -> int:
        return cell.setup.processes * self._resolved[cell.id].threads

    def _team_of(self, cell: PlannedCell) -> list[Resolved]:
        setup, team, cores = cell.setup, self._processes_of(cell), host.usable_cores()
        asked = f"ranks={setup.ranks}" if setup.ranks else f"instances={setup.instances}"
        if setup.ranks and team[0].device == "mps":
            raise CellError("skipped", f"{asked} needs CUDA or the CPU; add device=cpu")
        if len(team) < setup.processes:
            raise CellError(
                "skipped", f"{asked} needs a GPU for each rank, and finds {len(team)}, counting from {team[0].device}"
            )
        if setup.processes > 1 and self._cores_of(cell) > cores and (team[0].device == "cpu" or not setup.ranks):
            raise CellError(
                "skipped",
                f"{asked} with threads={team[0].threads} needs {self._cores_of(cell)} cores, and there are {cores}",
            )
        if not setup.ranks and not system.IS_LINUX:
            raise CellError("skipped", f"{asked} needs Linux, where a process can be pinned to cores")
        return team

    def _connect(
        self, cell: PlannedCell, template: int, on_error: contextlib.ExitStack, team: list[Resolved] | None = None
    ) -> LiveReplicate:
        log, outputs = self._folder.log(cell.id), [self._folder.traces] if cell.setup.profile else []
        try:
            for folder in log.parent, *outputs:
                folder.mkdir(exist_ok=True)
            log.touch()
            replicate = self._pool.start(cell.setup, template, log, cell.id, self._copies, team, outputs, cell.way)
        except OSError as error:
            raise UserError(f"Cannot start a process: {error}. The files written so far are intact.") from error
        on_error.callback(replicate.close)
        return replicate

    def _with_environment(self, cell: PlannedCell, samples: CellSamples) -> CellSamples:
        machine = self._machines[cell.id]
        if machine.problem:
            return samples
        seen: dict[str, Any] = machine.environment | plain(self._resolved[cell.id]) | samples.environment
        modules = seen.pop("modules", [])  # a resumed cell has its packages already
        seen["packages"] = seen.get("packages") or machine.versions_of(modules, ["torch", *cell.setup.packages])
        if reason := machine.unused_gpu(cell.setup):
            seen["unused_gpu"] = reason
        seen |= host.describe(seen["gpu_uuid"], machine.packages)
        suspects = misfits(machine.packages, cell.setup) if samples.status in ("failed", "unsupported") else []
        notes = [text for text in suspects if text not in str(samples.reason)]  # a resumed group has them already
        reason = "; ".join([str(samples.reason), *notes]) if notes else samples.reason
        discarded = list(dict.fromkeys([*samples.discarded, *self._pool.discarded(cell.id)]))
        return dataclasses.replace(samples, environment=seen, reason=reason, discarded=discarded, lock=machine.lock.id)
