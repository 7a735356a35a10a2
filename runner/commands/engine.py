"""A sweep from its plan to its views. `sweep`, `resume`, `reproduce` and the Python API all go through here."""

import contextlib
import datetime
import getpass
import os
import secrets
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.analysis.outcome import INTERRUPTED, OK, exit_status
from runner.commands import locating, views
from runner.commands.measuring import Measurement
from runner.execution import host, lock
from runner.execution.pool import Pool
from runner.matrix.plan import plan
from runner.matrix.sweeper import Matrix, Sweeper
from runner.records.errors import UserError
from runner.records.folder import SweepFolder
from runner.records.machine import Machine
from runner.records.results import FAULTS, Results, Tracking
from runner.records.secrets import without_secrets
from runner.records.setup import Setup
from runner.render import plan as plan_view
from runner.render import sections, terminal
from runner.render.progress import Progress
from runner.render.sections import Line
from runner.tracking import uri as tracking_uri
from runner.tracking.tracker import Tracker, TrackingError


@dataclass(frozen=True)
class Outcome:
    results: Results
    folder: SweepFolder | None = None  # None after a dry run
    interrupted: bool = False
    logged: bool = False


class Engine(contextlib.ExitStack):
    """Owns the processes that a sweep needs."""

    def __init__(self, store: str | None, sweeper: Sweeper | None = None) -> None:
        super().__init__()
        self.progress = Progress()
        self._store, self._sweeper = store, sweeper
        self._pool: Pool | None = None
        self._tracker: Tracker | None = None
        self.callback(self.progress.clear)

    def start(self, setups: list[Setup]) -> dict[str, Machine]:
        """Start the templates and MLflow side by side. Returns what each interpreter finds, if the cells run here."""
        if self._sweeper and not self._sweeper.launches_here:
            return {}
        # Our imports would disturb another sweep's turns.
        with lock.holding(["cpu"], "a sweep that is starting", self.progress.say):
            self._pool = self.enter_context(Pool(setups))
            if self._store:
                self._tracker = self.enter_context(Tracker(self._store))
                self._tracker.tell("prepare")
            machines = check_here(self._pool, setups)
            self._pool.wait_until_idle()
            if self._tracker:
                with contextlib.suppress(TrackingError):  # it fails again at the end, and is reported then
                    self._tracker.wait()
        return machines

    def measure(self, results: Results, folder: SweepFolder) -> Outcome:
        locating.remember_as_latest(folder)
        measurement, interrupted = Measurement(results, folder, self.progress), False
        try:
            measurement.run(self._pool, self._sweeper)
        except KeyboardInterrupt:
            interrupted = True
        results = measurement.collect()
        self.progress.clear()
        views.write_all(results, folder)
        return Outcome(results, folder, interrupted, self._log(results, folder))

    def _log(self, results: Results, folder: SweepFolder) -> bool:
        if not self._store or not results.tracking:
            return False
        try:
            tracker = self._tracker or self.enter_context(Tracker(self._store))
            views.log(tracker, results, folder, results.tracking.experiment)
        except TrackingError as error:
            self.progress.say(
                f"Warning: {error}. Nothing is lost; to log it later: torch-matrix sync {shown(folder.path)}"
            )
            return False
        return True


def run_matrix(matrix: Matrix, sweeper: Sweeper, arguments: list[str]) -> Outcome:
    setups = [draft.setup for draft in matrix.drafts]
    store = tracking_uri.resolve(matrix.tracking["uri"]) if matrix.tracking["enabled"] else None
    tracking = Tracking(without_secrets(store), matrix.tracking["experiment"]) if store else None

    def planned(machines: dict[str, Machine]) -> Results:
        groups, cells = plan(matrix.drafts, matrix.versus, machines)
        return Results(
            **new_header(),
            arguments=["-m", *(without_secrets(a) for a in arguments if a not in ("-m", "--multirun"))],
            swept=list(matrix.drafts[0].swept),
            tracking=tracking,
            groups=groups,
            cells=cells,
        )

    if matrix.dry_run:
        if not sweeper.launches_here:
            return Outcome(planned({}))
        with Pool(setups, templates=1) as pool:
            return Outcome(planned(check_here(pool, setups)))
    with claimed(matrix.folder) as folder, Engine(store, sweeper) as engine:
        return engine.measure(planned(engine.start(setups)), folder)


def check_here(pool: Pool, setups: list[Setup]) -> dict[str, Machine]:
    machines = pool.machines()
    for setup in setups:
        machines[setup.python].resolve_device(setup.device)
    pool.validate(setups)
    return machines


def new_header() -> dict[str, Any]:
    now = datetime.datetime.now().astimezone()
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "unknown"
    return {
        "sweep_id": f"{now:%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        "started": now.isoformat(timespec="milliseconds"),
        "user": user,
        "git": host.git_state(),
    }


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[SweepFolder]:
    """A folder that no other sweep has or can take. If the sweep is refused, nothing is left of it."""
    folder, jobs = SweepFolder(path), path / "jobs"
    made = [jobs, *(parent for parent in jobs.parents if not os.path.exists(parent))]
    try:
        if folder.results.exists() or jobs.exists():
            raise FileExistsError
        jobs.mkdir(parents=True)
    except FileExistsError:
        raise UserError(f"{path} already holds a sweep, which is never overwritten. Choose another folder.") from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {path}: {error.strerror}. Choose another folder with hydra.sweep.dir=DIR."
        ) from error
    try:
        yield folder
    except BaseException:
        with contextlib.suppress(OSError):
            for empty in made:
                empty.rmdir()
        raise


def present(outcome: Outcome) -> int:
    """Print a sweep's answer, and return its exit status."""
    results, folder = outcome.results, outcome.folder
    if folder is None:
        terminal.show(plan_view.blocks(results))
        return OK
    places = {
        "Results": shown(folder.results),
        "Logs": any(cell.status in (*FAULTS, "unsupported") for cell in results.cells)
        and shown(folder.log("x").parent),
        "MLflow": outcome.logged and "torch-matrix ui",
    }
    terminal.show(
        [*sections.sweep_blocks(results, brief=True), [Line("path", f"{k:8}{v}") for k, v in places.items() if v]]
    )
    return INTERRUPTED if outcome.interrupted else exit_status(results)


def shown(path: Path) -> str:
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
