"""A group on this machine: real replicates, under the machine's lock."""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import psutil

from runner.machine import host
from runner.machine.monitor import Monitor
from runner.processes.connection import Worker
from runner.processes.pool import Pool
from runner.records.errors import UserError
from runner.records.results import Cell
from runner.records.samples import CellSamples, GroupSamples
from runner.scheduling.scheduler import Scheduler
from runner.scheduling.seams import Judge
from runner.storage.folder import SweepFolder

RESERVE_MB = 300
RECORDINGS = "recordings"


class LocalSite:
    def __init__(self, pool: Pool, folder: SweepFolder, cells: list[Cell]) -> None:
        self._pool, self._folder, self._cells = pool, folder, cells
        self._machines = {cell.id: pool.machines()[cell.setup.python] for cell in cells}
        self._resolved = {cell.id: self._machines[cell.id].resolve(cell.setup) for cell in cells}
        self._devices = {id_: resolved["device"] for id_, resolved in self._resolved.items()}
        self._gpus = sorted({self._machines[id_].devices[device] for id_, device in self._devices.items()} - {"cpu"})
        self.on_accelerator = bool(self._gpus)

    def devices_to_lock(self) -> list[str]:
        """A group on a GPU needs that one. A group on the CPU needs every device, since all of them use the CPU."""
        if "cpu" in self._devices.values():
            return [device for machine in self._machines.values() for device in machine.devices.values()]
        return self._gpus

    def measure(
        self, judge: Judge, on_progress: Callable[[int, float], None], say: Callable[[str], None]
    ) -> GroupSamples:
        self._pool.wait_until_idle()
        monitor = Monitor(next((uuid for uuid in self._gpus if uuid != "mps"), None))
        try:
            samples = Scheduler(self._cells, self, judge, monitor).run(on_progress, say)
        finally:
            for name in (RECORDINGS, *(cell.id for cell in self._cells)):
                self._pool.forget(name)
        cells = {cell.id: self._with_environment(cell, samples.cells[cell.id]) for cell in self._cells}
        return dataclasses.replace(samples, cells=cells, packages=self._machines[self._cells[0].id].packages)

    def start(self, cell: Cell, template: int, cold: bool) -> tuple[Worker, dict[str, Any]]:
        if cold:
            self._pool.forget(cell.id)
        log = self._folder.log(cell.id)
        try:
            log.parent.mkdir(exist_ok=True)
            log.touch()
            worker = self._pool.start(cell.setup, template, log, cell.id)
        except OSError as error:
            raise UserError(f"Cannot start a replicate: {error}. The files written so far are whole.") from error
        with contextlib.ExitStack() as on_error:
            on_error.callback(worker.close)
            started = worker.ask(
                "start", setup=cell.setup, trace=str(self._folder.trace(cell.id)), **self._resolved[cell.id]
            )
            on_error.pop_all()
        return worker, started

    def recording_file(self, cell: Cell) -> str:
        return str(self._pool.scratch / RECORDINGS / f"{cell.id}.pt")

    def has_room(self, for_mb: float) -> bool:
        return host.available_memory_mb() > 2 * for_mb + RESERVE_MB  # twice: the check builds a second model

    def share_a_core(self, replicas: list[Worker]) -> None:
        """Two cores of one machine can differ by 40% for seconds, so a round on one thread keeps to one core."""
        if (
            sys.platform == "linux"
            and all(r["threads"] == 1 for r in self._resolved.values())
            and not self.on_accelerator
        ):
            core = psutil.Process().cpu_num()  # the system has just found this one free
            for replica in replicas:
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(replica.pid, {core})

    def now_s(self) -> float:
        return time.monotonic()

    def _with_environment(self, cell: Cell, samples: CellSamples) -> CellSamples:
        machine = self._machines[cell.id]
        seen: dict[str, Any] = machine.environment | self._resolved[cell.id] | samples.environment
        return dataclasses.replace(samples, environment=seen | host.describe(seen["gpu_uuid"], machine.packages))
