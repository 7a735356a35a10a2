"""A sweep from its plan to its views. `sweep`, `resume`, `reproduce` and the Python API all go through here."""

import contextlib
import dataclasses
import datetime
import getpass
import platform
import secrets
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.analysis.outcome import INTERRUPTED, OK, comparisons, judge
from runner.commands import interrupts, locating, views
from runner.commands.measuring import Measurement
from runner.execution import gpu, host, lock, snapshot
from runner.execution.pool import Pool
from runner.execution.revisions import Revisions
from runner.matrix.plan import plan
from runner.matrix.sweeper import Matrix, Sweeper
from runner.records.errors import UserError
from runner.records.folder import SweepFolder
from runner.records.machine import Machine
from runner.records.results import FAULTS, Results, Sources, Tracking
from runner.records.secrets import without_secrets
from runner.records.setup import Setup
from runner.render import gate, sections, terminal
from runner.render import plan as plan_view
from runner.render.progress import Progress
from runner.render.sections import Block, Line
from runner.tracking import uri as tracking_uri
from runner.tracking.tracker import SERVER_PATIENCE_S, Tracker, TrackingError


@dataclass(frozen=True)
class Outcome:
    results: Results
    folder: SweepFolder | None = None  # None after a dry run
    interrupted: bool = False
    run_id: str | None = None


class Engine(contextlib.ExitStack):
    """Owns the processes and locks that a sweep needs."""

    def __init__(self, store: str | None, sweeper: Sweeper | None = None) -> None:
        super().__init__()
        self.progress = Progress()
        self._store, self._sweeper = store, sweeper
        self._pool: Pool | None = None
        self._tracker: Tracker | None = None
        self.callback(self.progress.clear)

    def occupy(self, folder: SweepFolder) -> None:
        self.enter_context(lock.occupying(folder.path))

    def start(self, setups: list[Setup], check_devices: bool = True) -> dict[str, Machine]:
        """Start the templates and MLflow side by side. Returns what each interpreter finds, if the cells run here."""
        if self._sweeper and not self._sweeper.launches_here:
            if self._sweeper.hides_gpus and gpu.driver():
                self.progress.say("Warning: this launcher hides the GPUs unless hydra.launcher.gpus_per_node is set.")
            return {}
        with lock.holding(["cpu"], "a sweep that is starting", self.progress.say):  # imports disturb others' turns
            self._pool = self.enter_context(Pool(setups))
            if self._store:
                self._tracker = self.enter_context(Tracker(self._store, SERVER_PATIENCE_S))
                self._tracker.tell("prepare")
            machines = _check_here(self._pool, setups, check_devices)
            self._pool.wait_until_idle()
            if self._tracker:
                with contextlib.suppress(TrackingError):  # it fails again at the end, and is reported then
                    self._tracker.wait()
        return machines

    def measure(self, results: Results, folder: SweepFolder) -> Outcome:
        measurement, interrupted = Measurement(results, folder, self.progress), False
        try:
            locating.remember_as_latest(folder)
            measurement.run(self._pool, self._sweeper)
        except KeyboardInterrupt:
            interrupted = True
        with interrupts.held_back():
            results = measurement.collect()
            self.progress.clear()
            for change in snapshot.changes(dataclasses.replace(results.sources, data={})):
                self.progress.say(f"Warning: {change} since the sweep began, so its cells may have run different code.")
            views.write_all(results, folder)
            if all(cell.status != "pending" for cell in results.cells):
                shutil.rmtree(folder.revisions, ignore_errors=True)  # source/ has what was used of them
            return Outcome(results, folder, interrupted, self._log(results, folder))

    def _log(self, results: Results, folder: SweepFolder) -> str | None:
        if not self._store or not results.tracking:
            return None
        try:
            tracker = self._tracker or self.enter_context(Tracker(self._store, SERVER_PATIENCE_S))
            return views.log(tracker, results, folder, results.tracking.experiment)["run"]
        except TrackingError as error:
            self.progress.say(
                f"Warning: {error}. Nothing is lost; to log it later: torch-matrix sync {shown(folder.path)}"
            )
            return None


def run_matrix(matrix: Matrix, sweeper: Sweeper, arguments: list[str] | None) -> Outcome:
    """`arguments` is the command line, if there is one that would repeat the sweep."""
    store = tracking_uri.resolve(matrix.tracking["uri"]) if matrix.tracking["enabled"] else None
    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) if matrix.dry_run else matrix.folder
        folder = stack.enter_context(claimed(path))
        revisions = Revisions(folder.revisions)
        drafts = [dataclasses.replace(draft, to_run=revisions.apply(draft.setup)) for draft in matrix.drafts]
        setups = [draft.to_run or draft.setup for draft in drafts]
        if not matrix.dry_run:
            engine = stack.enter_context(Engine(store, sweeper))
            machines = engine.start(setups)
        else:
            machines = (
                _check_here(stack.enter_context(Pool(setups, templates=1)), setups) if sweeper.launches_here else {}
            )
        groups, cells = plan(drafts, matrix.versus, machines)
        typed = [without_secrets(argument) for argument in arguments or [] if argument not in ("-m", "--multirun")]
        results = Results(
            **new_header(),
            arguments=["-m", *typed] if arguments is not None else ["reproduce", str(path), "--trust"],
            swept=list(drafts[0].swept),
            gate=matrix.gate,
            launched_elsewhere=not sweeper.launches_here,
            sources=Sources(revisions=revisions.commits),
            tracking=Tracking(without_secrets(store), matrix.tracking["experiment"]) if store else None,
            groups=groups,
            cells=cells,
        )
        if results.gate and not comparisons(results):
            raise UserError(
                "gate=true has nothing to compare. Sweep an axis such as revision=main,HEAD or mode=eager,trace."
            )
        return Outcome(results) if matrix.dry_run else engine.measure(snapshot.take(results, folder), folder)


def _check_here(pool: Pool, setups: list[Setup], check_devices: bool = True) -> dict[str, Machine]:
    machines = pool.machines()
    for setup in setups if check_devices else ():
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
        "node": platform.node(),
        "git": host.git_state(),
    }


@contextlib.contextmanager
def claimed(path: Path) -> Iterator[SweepFolder]:
    """A folder that no other sweep has or can take. If the sweep is refused, nothing is left of it."""
    folder = SweepFolder(path)
    try:
        made = [place for place in (path, *path.parents) if not place.exists()]
        if taken := next((place for place in folder.own_places() if place.exists()), None):
            raise FileExistsError(None, None, taken)
        folder.jobs.mkdir(parents=True)
    except FileExistsError as error:
        raise UserError(f"{error.filename} exists, and a sweep overwrites nothing. Choose another folder.") from None
    except OSError as error:
        raise UserError(
            f"Cannot write to {path}: {error.strerror}. Choose another folder with hydra.sweep.dir=DIR."
        ) from error
    try:
        with lock.occupying(path):
            yield folder
    finally:
        if not folder.results.exists():
            for own in folder.jobs, folder.source, folder.revisions:
                shutil.rmtree(own, ignore_errors=True)
            with contextlib.suppress(OSError):
                (path / ".lock").unlink(missing_ok=True)
                for empty in made:
                    empty.rmdir()


def present(outcome: Outcome, closing: list[Block] | None = None) -> int:
    """Print a sweep's answer, and return its exit status."""
    results, folder = outcome.results, outcome.folder
    if folder is None:
        terminal.show(plan_view.blocks(results))
        return OK
    status, culprits = judge(results)
    is_unfinished = any(cell.status == "pending" for cell in results.cells)
    places = {
        "Report": shown(folder.report),
        "Gate": results.gate and shown(folder.gate),
        "Logs": any(cell.status in (*FAULTS, "unsupported") for cell in results.cells) and shown(folder.logs),
        "Traces": folder.traces.exists() and shown(folder.traces),
        "MLflow": outcome.run_id and f"torch-matrix ui   (run {outcome.run_id})",
        "Go on": is_unfinished and f"torch-matrix resume {shown(folder.path)}",
    }
    terminal.show(
        [
            *sections.sweep_blocks(results, brief=True),
            *(gate.blocks(results, status, culprits) if results.gate else []),
            *(closing or []),
            [Line("path", f"{name:8}{place}") for name, place in places.items() if place],
        ]
    )
    return INTERRUPTED if outcome.interrupted else status


def shown(path: Path) -> str:
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))
