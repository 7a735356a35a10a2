"""The processes and locks of a running sweep. Every command that measures goes through here."""

import contextlib
import functools
import math
import shutil
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from runner.engine import environments, interrupts, outputs, registering, standby
from runner.engine.hosts import orders
from runner.engine.hosts.host import Host
from runner.engine.jobs.group import measure_group
from runner.engine.measurement import Measurement, facts_of, jobs_of
from runner.engine.outcome import Outcome
from runner.engine.stored import lookup
from runner.machine import gpu, lock, windows
from runner.masking import vault
from runner.matrix.launcher import Launcher
from runner.processes.connection import OutOfTimeError
from runner.processes.pool import Pool
from runner.records import codec, shell
from runner.records.errors import UserError
from runner.records.locks import Built, Request
from runner.records.machine import Machine
from runner.records.results import Job, Results
from runner.records.samples import Facts, GroupSamples
from runner.records.setup import LOCAL, Setup
from runner.records.workloads import kind_of
from runner.render.progress import Progress
from runner.render.sweep import stored_files
from runner.storage import leftovers, nearby_secrets, read_files, sources, trust
from runner.storage.folder import SweepFolder
from runner.storage.workspace import Workspace
from runner.tracking.tracker import Tracker, TrackingError
from runner.tracking.uri import local_file

STARTING = "Starting: importing torch, and checking the settings."
NO_TIME = "limit.time_s passed before one step was timed: importing torch counts too. Raise it."
THE_REST = "importing, waiting and the rest"
OUTPUTS_S = 3


class Session(contextlib.ExitStack):
    def __init__(
        self,
        store: str | None,
        launcher: Launcher | None = None,
        is_stored: bool = False,
        keeps_processes: bool = False,
        host: str = LOCAL,
        progress: Progress | None = None,
    ) -> None:
        """`is_stored`: the cells come from a sweep's files. `keeps_processes`: keep processes for the next session.

        `host` is the value of that key by which cells mean this machine.
        """
        super().__init__()
        self.progress, self.host = progress or Progress(), host
        self.workspace: Workspace | None = None  # set before `start`, unless the user's files are where they were
        self.building_s = 0.0  # spent on environments, which no time limit counts
        self._store, self._launcher, self._is_stored = store, launcher, is_stored
        self._keeps_processes = keeps_processes
        self._said: set[str] = set()
        self._has_named_the_store = False
        self._pool: Pool | None = None
        self._tracker: Tracker | None = None
        self._began, self._deadline = time.monotonic(), math.inf
        self.callback(self.progress.clear)

    def placed(self, setup: Setup) -> Setup:
        return self.workspace.placed(setup) if self.workspace else setup

    def start(
        self,
        setups: list[Setup],
        check_devices: bool = True,
        deadline: float = math.inf,
        requests: Mapping[str, Request] | None = None,
    ) -> dict[str, Machine]:
        """Start the templates and MLflow in parallel. Returns the `Machine` of each interpreter that runs here.

        `requests` are the environments to build, if the setups alone do not say that.
        """
        for setup in setups:  # a stored sweep's too
            windows.refuse_what_it_lacks(setup)
        vault.require({"the settings": codec.dumps(setups)})
        setups = [*map(self.placed, setups)]
        nearby_secrets.learn_for(setups)
        leftovers.remove()
        is_launched = self._launcher is not None and not self._launcher.is_local
        openings = (kind_of(one).opening(one, one.host == self.host and not is_launched) for one in setups)
        for opening in filter(None, dict.fromkeys(openings)):
            self.progress.say_wrapped(opening)
        here, began = [setup for setup in setups if setup.host == self.host], time.monotonic()
        built = {}
        if here:  # for a launcher too, whose nodes may share the cache and have no network
            built = environments.build_all(requests or environments.requests_for(here, {}), here, self.progress)
        self.building_s = time.monotonic() - began
        self._deadline = deadline + self.building_s
        if self._launcher and self._launcher.hides_gpus and gpu.driver():
            self.progress.say("Warning: this launcher hides the GPUs unless hydra.launcher.gpus_per_node is set.")
        if is_launched or not here:
            self._prepare_tracker()
            return {}
        self.progress.announce(STARTING)
        try:
            return self._start_here(here, built, check_devices)
        except OutOfTimeError:
            raise UserError(NO_TIME) from None

    def _start_here(self, setups: list[Setup], built: dict[str, Built], check_devices: bool) -> dict[str, Machine]:
        starting = functools.partial(lock.holding_all, "a sweep that is starting", self.progress.say)
        with starting():
            self._pool = self._open_pool(setups, built)
            self._pool.deadline = self.progress.deadline = self._deadline
            self._pool.activities.show = self.progress.stage
            self._prepare_tracker()
            self._pool.machines()
            self._pool.start_all_templates()  # on the cores that checking the settings leaves free
        machines = check_here(self._pool, setups, self.progress.say, check_devices)  # unlocked, since it may download
        with starting():
            self._pool.wait_until_idle()
            if self._tracker:
                with contextlib.suppress(TrackingError):  # it fails again at the end, and is reported then
                    self._tracker.wait()
        return machines

    def _prepare_tracker(self) -> None:
        if self._store:
            self._tracker = self._open_tracker(self._store)
            self._tracker.tell("prepare")

    @property
    def pool(self) -> Pool:
        assert self._pool
        return self._pool

    def measure_group(self, job: Job, doing: str) -> GroupSamples:
        """Measure one group, for a search that chooses each group from the results so far."""
        progress = self.progress
        return measure_group(job, self.pool, lambda sets, share: progress.update(None, doing), progress.say)

    def copies(self, results: Results, folder: SweepFolder) -> dict[str, str]:
        """The copies that keep an edit from reaching the cells. A workspace is a copy already."""
        return {} if self.workspace else sources.copies(results.sources, folder)

    def measurement(self, results: Results, folder: SweepFolder) -> Measurement:
        on_facts = functools.partial(self.with_reads, folder=folder)
        jobs = jobs_of(results, folder, self.placed, self.copies(results, folder))
        return Measurement(results, jobs, folder, self.progress, on_facts)

    def measure(self, results: Results, folder: SweepFolder) -> Outcome:
        measurement, interrupted = self.measurement(results, folder), False
        self.say_what_is_logged(results)
        try:
            lookup.remember_as_latest(folder)
            self._remember_as_own(results)
            with contextlib.ExitStack() as running:
                hosts = [
                    running.enter_context(Host(order, folder, self.progress))
                    for order in orders.for_sweep(results, self._deadline)
                ]
                measurement.run(self._pool, self._launcher, hosts, self.host)
        except KeyboardInterrupt:
            interrupted = True
        with interrupts.ignored():
            return self.finish(measurement.collect(), folder, interrupted)

    def say_what_is_logged(self, results: Results) -> None:
        """Say which of the user's files will go to MLflow, if the cells use any."""
        known = results.sources
        if self._store and not self._has_named_the_store and (known.files or known.withheld or known.stored_reads):
            self._has_named_the_store = True
            self.progress.say_wrapped(outputs.what_is_logged(results, self._store))

    def with_reads(self, results: Results, found: list[tuple[Setup, Facts]], folder: SweepFolder) -> Results:
        """Store or hash the files that these cells have read, and say what a colleague will need."""
        is_trusted = not self._is_stored or bool(trust.code_in(results))  # else its facts could name any file here
        if self.workspace or not (found and is_trusted and results.sources.project):
            return results
        before = results.sources
        results = replace(results, sources=read_files.with_reads(before, found, folder))
        if self._store and self._has_named_the_store:
            self._say_once(stored_files.also_going_to_mlflow(before, results.sources))
        self.say_what_is_logged(results)
        self._say_once(stored_files.for_a_colleague(results.sources))
        return results

    def finish(self, results: Results, folder: SweepFolder, interrupted: bool) -> Outcome:
        """Write the results to their files and to MLflow."""
        with interrupts.ignored():
            self.progress.clear()
            results = self._with_time_spent(self.with_reads(results, facts_of(results.cells), folder))
            self.say_what_is_logged(results)
            if not self.workspace:
                self._warn_of_changes(results, folder)
            self._remember_as_own(results)  # a search has more cells by now
            outputs.write_all(results, folder)
            if not interrupted and all(cell.status != "pending" for cell in results.cells):
                shutil.rmtree(folder.revisions, ignore_errors=True)  # the files that were used are in source/
            outcome = Outcome(results, folder, interrupted, self._log(results, folder))
        if self._launcher:
            self._launcher.end_sweep()
        return outcome if interrupted else self._registered(outcome, folder)

    def _registered(self, outcome: Outcome, folder: SweepFolder) -> Outcome:
        results = outcome.results
        if not (results.tracking and (name := results.tracking.register)):
            return outcome
        later = f"Nothing is lost; to try again: {shell.command('sync', folder.path, '--register', name)}"
        try:
            registering.refuse_unfit(results)
            if not (self._tracker and outcome.run_id):
                return replace(outcome, not_registered=f"The search is not in MLflow. {later}")
            self.progress.say("Registering the folder.")
            return replace(
                outcome, model_uri=registering.register(self._tracker, results, folder, outcome.run_id, name)
            )
        except TrackingError as error:
            return replace(outcome, not_registered=f"{error}. {later}")
        except UserError as error:
            return replace(outcome, not_registered=str(error))

    def _with_time_spent(self, results: Results) -> Results:
        """Add this command's time to that of earlier ones. What hosts and launchers have done is not known here."""
        if not self._pool:
            return results
        spent = {"building environments": self.building_s, **self._pool.activities.seconds}
        spent[THE_REST] = time.monotonic() - self._began - sum(spent.values())
        summed = {name: round(seconds + results.spent_s.get(name, 0), 2) for name, seconds in spent.items()}
        return replace(results, spent_s=results.spent_s | summed)

    def _warn_of_changes(self, results: Results, folder: SweepFolder) -> None:
        for change in sources.changes(replace(results.sources, data={}), folder):
            self.progress.say(f"Warning: {change} since the sweep began. The cells ran a copy of it as it was.")
        for change in read_files.changes(results.sources):
            self.progress.say(f"Warning: {change} since a cell read it. Later repeats may have done other work.")

    def _say_once(self, text: str | None) -> None:
        if text and text not in self._said:
            self._said.add(text)
            self.progress.say_wrapped(text)

    def _remember_as_own(self, results: Results) -> None:
        if trust.code_in(results) or results.launched_elsewhere or (self._store and not local_file(self._store)):
            trust.remember_as_own(results)

    def _open_pool(self, setups: list[Setup], built: dict[str, Built]) -> Pool:
        say, imports = self.progress.say, trust.import_folder(setups, self._is_stored)
        folder = self.workspace.folder if self.workspace else None
        start = functools.partial(Pool, setups, say, imports and (folder or imports), built=built, folder=folder)
        if not self._keeps_processes:
            return self.enter_context(start())
        return self.enter_context(
            standby.kept("pool", start, lambda idle: idle.take_on(setups, say, imports, built=built))
        )

    def _open_tracker(self, store: str) -> Tracker:
        if not self._keeps_processes:
            return self.enter_context(Tracker(store))
        return self.enter_context(standby.kept("tracker", lambda: Tracker(store), lambda idle: idle.serves(store)))

    def _log(self, results: Results, folder: SweepFolder) -> str | None:
        if not self._store or not results.tracking:
            return None
        try:
            self._tracker = self._tracker or self.enter_context(Tracker(self._store))
            return outputs.log(self._tracker, results, folder, results.tracking.experiment)["run"]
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
            machines[setup.interpreter].resolve_device(setup.device)
    for reason in {machines[setup.interpreter].unused_gpu(setup) for setup in setups} - {None}:
        say(f"Warning: measuring on the CPU. This machine has a GPU that torch cannot use: {reason}.")
    pool.validate(setups)
    return machines
