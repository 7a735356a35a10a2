"""The processes and locks of a running sweep. Every command that measures goes through here."""

import contextlib
import functools
import math
import shutil
from collections.abc import Callable
from dataclasses import replace

from runner.engine import interrupts, outputs, standby
from runner.engine.jobs.group import measure_group
from runner.engine.measurement import Measurement
from runner.engine.outcome import Outcome
from runner.engine.stored import lookup
from runner.machine import gpu, lock
from runner.masking import vault
from runner.matrix.launcher import Launcher
from runner.processes.connection import OutOfTimeError
from runner.processes.pool import Pool
from runner.records import codec, shell
from runner.records.errors import UserError
from runner.records.machine import Machine
from runner.records.results import Job, Results
from runner.records.samples import GroupSamples
from runner.records.setup import Setup
from runner.records.workloads import kind_of
from runner.render.progress import Progress
from runner.storage import leftovers, nearby_secrets, sources, trust
from runner.storage.folder import SweepFolder
from runner.tracking.tracker import Tracker, TrackingError
from runner.tracking.uri import local_file

STARTING = "Starting: importing torch, and checking the settings."
NO_TIME = "limit.time_s passed before one step was timed: importing torch counts too. Raise it."
OUTPUTS_S = 3


class Session(contextlib.ExitStack):
    def __init__(
        self,
        store: str | None,
        launcher: Launcher | None = None,
        is_stored: bool = False,
        keeps_processes: bool = False,
    ) -> None:
        """`is_stored`: the cells come from a sweep's files. `keeps_processes`: keep processes for the next session."""
        super().__init__()
        self.progress = Progress()
        self._store, self._launcher, self._is_stored = store, launcher, is_stored
        self._keeps_processes = keeps_processes
        self._has_named_files = False
        self._pool: Pool | None = None
        self._tracker: Tracker | None = None
        self.callback(self.progress.clear)

    def start(self, setups: list[Setup], check_devices: bool = True, deadline: float = math.inf) -> dict[str, Machine]:
        """Start the templates and MLflow in parallel. Returns each interpreter's `Machine`, if the cells run here."""
        vault.require({"the settings": codec.dumps(setups)})
        nearby_secrets.learn_for(setups)
        leftovers.remove()
        is_local = not self._launcher or self._launcher.is_local
        openings = dict.fromkeys(kind_of(setup).opening(setup, is_local) for setup in setups)
        for opening in filter(None, openings):
            self.progress.say_wrapped(opening)
        if self._launcher and not is_local:
            if self._launcher.hides_gpus and gpu.driver():
                self.progress.say("Warning: this launcher hides the GPUs unless hydra.launcher.gpus_per_node is set.")
            return {}
        self.progress.announce(STARTING)
        try:
            return self._start_here(setups, check_devices, deadline)
        except OutOfTimeError:
            raise UserError(NO_TIME) from None

    def _start_here(self, setups: list[Setup], check_devices: bool, deadline: float) -> dict[str, Machine]:
        starting = functools.partial(lock.holding_all, "a sweep that is starting", self.progress.say)
        with starting():
            self._pool = self._open_pool(setups)
            self._pool.deadline = self.progress.deadline = deadline
            if self._store:
                self._tracker = self._open_tracker(self._store)
                self._tracker.tell("prepare")
            self._pool.machines()
        machines = check_here(self._pool, setups, self.progress.say, check_devices)  # unlocked, since it may download
        with starting():
            self._pool.wait_until_idle()
            if self._tracker:
                with contextlib.suppress(TrackingError):  # it fails again at the end, and is reported then
                    self._tracker.wait()
        return machines

    @property
    def pool(self) -> Pool:
        assert self._pool
        return self._pool

    def measure_group(self, job: Job, doing: str) -> GroupSamples:
        """Measure one group, for a search that chooses each group from the results so far."""
        progress = self.progress
        return measure_group(job, self.pool, lambda sets, share: progress.update(None, doing), progress.say)

    def measure(self, results: Results, folder: SweepFolder) -> Outcome:
        measurement, interrupted = Measurement(results, folder, self.progress), False
        self.say_what_is_logged(results)
        try:
            lookup.remember_as_latest(folder)
            self._remember_as_own(results)
            measurement.run(self._pool, self._launcher)
        except KeyboardInterrupt:
            interrupted = True
        with interrupts.ignored():
            return self.finish(measurement.collect(), folder, interrupted)

    def say_what_is_logged(self, results: Results) -> None:
        """Say, once, which of the user's files will go to MLflow, if the cells run any."""
        if self._store and not self._has_named_files and (results.sources.files or results.sources.withheld):
            self._has_named_files = True
            self.progress.say_wrapped(outputs.what_is_logged(results, self._store))

    def finish(self, results: Results, folder: SweepFolder, interrupted: bool) -> Outcome:
        """Write the results to their files and to MLflow."""
        with interrupts.ignored():
            self.progress.clear()
            self.say_what_is_logged(results)
            for change in sources.changes(replace(results.sources, data={}), folder):
                self.progress.say(f"Warning: {change} since the sweep began. The cells ran a copy of it as it was.")
            self._remember_as_own(results)  # a search has more cells by now
            outputs.write_all(results, folder)
            if not interrupted and all(cell.status != "pending" for cell in results.cells):
                shutil.rmtree(folder.revisions, ignore_errors=True)  # the files that were used are in source/
            run_id = self._log(results, folder)
        if self._launcher:
            self._launcher.end_sweep()
        return Outcome(results, folder, interrupted, run_id)

    def _remember_as_own(self, results: Results) -> None:
        if trust.code_in(results) or results.launched_elsewhere or (self._store and not local_file(self._store)):
            trust.remember_as_own(results)

    def _open_pool(self, setups: list[Setup]) -> Pool:
        say, folder = self.progress.say, trust.import_folder(setups, self._is_stored)
        start = functools.partial(Pool, setups, say, folder)
        if not self._keeps_processes:
            return self.enter_context(start())
        return self.enter_context(standby.kept("pool", start, lambda idle: idle.take_on(setups, say, folder)))

    def _open_tracker(self, store: str) -> Tracker:
        if not self._keeps_processes:
            return self.enter_context(Tracker(store))
        return self.enter_context(standby.kept("tracker", lambda: Tracker(store), lambda idle: idle.serves(store)))

    def _log(self, results: Results, folder: SweepFolder) -> str | None:
        if not self._store or not results.tracking:
            return None
        try:
            tracker = self._tracker or self.enter_context(Tracker(self._store))
            return outputs.log(tracker, results, folder, results.tracking.experiment)["run"]
        except TrackingError as error:
            command = shell.command("sync", folder.path)
            self.progress.say(f"Warning: {error}. Nothing is lost; to log it later: {command}")
            return None


def deadline_of(setup: Setup, started: float) -> float:
    """When measuring must end, for a command that began at `started` on the monotonic clock."""
    return started + (setup.limit.time_s or math.inf) - OUTPUTS_S


def check_here(
    pool: Pool, setups: list[Setup], say: Callable[[str], None], check_devices: bool = True
) -> dict[str, Machine]:
    machines = pool.machines()
    if check_devices:
        for setup in setups:
            machines[setup.python].resolve_device(setup.device)
    for reason in {machines[setup.python].unused_gpu(setup) for setup in setups} - {None}:
        say(f"Warning: measuring on the CPU. This machine has a GPU that torch cannot use: {reason}.")
    pool.validate(setups)
    return machines
