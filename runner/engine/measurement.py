"""Measuring a sweep's pending groups, here, on hosts or through a launcher, and collecting their samples."""

import dataclasses
import time
from collections.abc import Callable

from runner.analysis.summary import with_group
from runner.engine import outputs
from runner.engine.hosts.host import Host, watch
from runner.engine.jobs.group import measure_group
from runner.engine.jobs.remote import launch_and_watch
from runner.matrix.launcher import Launcher
from runner.processes.connection import OutOfTimeError
from runner.processes.pool import Pool
from runner.records import codec
from runner.records.grouping import grouped
from runner.records.results import Cell, Job, Results
from runner.records.samples import Facts
from runner.records.setup import Setup
from runner.render.progress import Progress
from runner.storage import set_log
from runner.storage.folder import SweepFolder, write_atomically

# A group's samples are written as it ends. Rewriting the whole results file may take at most 1/50 of the time.
REWRITE_SPACING = 50
OUT_OF_TIME = "limit.time_s passed before it was measured"


def jobs_of(
    results: Results, folder: SweepFolder, placed: Callable[[Setup], Setup], copies: dict[str, str]
) -> dict[str, Job]:
    """A job for each group that is pending, by its id."""
    waiting = (cell for cell in results.cells if cell.status == "pending")
    pending = grouped((cell.group, dataclasses.replace(cell, setup=placed(cell.setup))) for cell in waiting)
    ids = (group.id for group in results.groups if group.id in pending)
    return {id_: Job(str(folder.path), id_, pending[id_], copies=copies) for id_ in ids}


def facts_of(cells: list[Cell]) -> list[tuple[Setup, Facts]]:
    return [(cell.setup, cell.facts) for cell in cells if cell.facts]


class Measurement:
    def __init__(
        self,
        results: Results,
        jobs: dict[str, Job],
        folder: SweepFolder,
        progress: Progress,
        on_facts: Callable[[Results, list[tuple[Setup, Facts]]], Results],
    ) -> None:
        """`on_facts` is told of each group's facts as soon as they are known, and may add to the results."""
        self._results, self._jobs, self._folder = results, jobs, folder
        self._progress, self._on_facts = progress, on_facts
        self._next_rewrite = 0.0
        self._noted: set[str] = set()  # the groups whose facts `on_facts` has had

    def run(self, pool: Pool | None, launcher: Launcher | None, hosts: list[Host], here: str) -> None:
        """Measure the groups of host `here` with `pool`, while the `hosts` measure theirs. Or else use the launcher."""
        outputs.write_data(self.collect(), self._folder)
        needs_gpu = launcher is not None and launcher.asks_for_gpus
        for group_id, waiting in self._jobs.items():
            write_atomically(self._folder.job(group_id), codec.dumps(dataclasses.replace(waiting, needs_gpu=needs_gpu)))
        for host in hosts:
            host.start()
        if pool:
            for host in hosts:
                host.wait_until_sent()  # which takes this machine's cores
            try:
                self._run_here(pool, launcher, self._jobs_on(here))
            except OutOfTimeError:
                self._give_reasons({job.group: OUT_OF_TIME for job in self._jobs_on(here)})
        elif launcher and not launcher.is_local and self._jobs:
            self._run_elsewhere(launcher)
        if hosts:
            self._wait_for(hosts)

    def collect(self) -> Results:
        """The results, with every group whose samples are on disk."""
        for group_id in list(self._jobs):
            self._take_in(group_id)
        return self._results

    def _jobs_on(self, host: str) -> list[Job]:
        return [job for job in self._jobs.values() if job.cells[0].setup.host == host]

    def _run_here(self, pool: Pool, launcher: Launcher | None, waiting: list[Job]) -> None:
        total, done = sum(len(job.cells) for job in waiting), 0
        for index, job in enumerate(waiting):
            where = f"group {index + 1} of {len(waiting)}, " if len(waiting) > 1 else ""

            def show(sets: int, share: float, done: int = done, job: Job = job, where: str = where) -> None:
                if sets == 1:
                    self._note_facts(job.group)
                doing = f"{where}{job.cells[0].setup.model.title}, repeat {sets + 1}"
                self._progress.update((done + share * len(job.cells)) / total, doing)

            def measure(config: object = None, done: int = done, job: Job = job) -> None:
                now, share = time.monotonic(), len(job.cells) / (total - done)
                measure_group(job, pool, show, self._progress.say, now + share * (pool.deadline - now))

            if launcher and launcher.has_callbacks:  # Hydra's callbacks expect each group to be a Hydra job
                launcher.launch(measure, self._folder.path, [self._folder.job(job.group)], index)
            else:
                measure()
            self._take_in(job.group)
            self._rewrite_results()
            done += len(job.cells)

    def _run_elsewhere(self, launcher: Launcher) -> None:
        total, setups = len(self._jobs), [cell.setup for job in self._jobs.values() for cell in job.cells]
        cores = (setup.processes * (setup.threads if isinstance(setup.threads, int) else 1) for setup in setups)
        launcher.ask_for(max(setup.ranks or 1 for setup in setups), max(cores))

        def missing() -> set[str]:
            self._collect_and_rewrite()
            self._progress.update(1 - len(self._jobs) / total, f"{total - len(self._jobs)} of {total} jobs are back")
            return set(self._jobs)

        self._give_reasons(launch_and_watch(launcher, self._folder, list(self._jobs), missing))

    def _wait_for(self, hosts: list[Host]) -> None:
        for _ in watch(hosts, self._progress):
            self._collect_and_rewrite()
        self.collect()
        for host in hosts:
            self._give_reasons({job.group: host.problem or OUT_OF_TIME for job in self._jobs_on(host.name)})

    def _collect_and_rewrite(self) -> None:
        if self._results is not self.collect():
            self._rewrite_results()

    def _note_facts(self, group_id: str) -> None:
        samples = set_log.read(self._folder.finished_sets(group_id))
        if not samples:
            return
        self._noted.add(group_id)
        own = {cell.id: cell.setup for cell in self._results.cells if cell.group == group_id}
        found = [(own[id_], cell.facts) for id_, cell in samples.cells.items() if cell.facts]
        self._results = self._on_facts(self._results, found)

    def _give_reasons(self, lost: dict[str, str]) -> None:
        """Record on each pending cell why it was not measured. `lost` has the reasons by group id."""
        reasons = {c.id: lost[c.group] for c in self._results.cells if c.group in lost and c.status == "pending"}
        cells = [dataclasses.replace(cell, reason=reasons.get(cell.id, cell.reason)) for cell in self._results.cells]
        self._results = dataclasses.replace(self._results, cells=cells)

    def _take_in(self, group_id: str) -> None:
        if samples := self._folder.read_samples(group_id):
            self._results = with_group(self._results, group_id, samples)
            del self._jobs[group_id]
        elif group_id not in self._noted and self._folder.finished_sets(group_id).exists():
            self._note_facts(group_id)

    def _rewrite_results(self) -> None:
        started = time.monotonic()
        if started >= self._next_rewrite:
            outputs.write_data(self._results, self._folder)
            self._next_rewrite = started + REWRITE_SPACING * (time.monotonic() - started)
