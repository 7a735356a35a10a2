"""Handing a sweep's pending groups to the launcher, and taking in their samples."""

import dataclasses
import time

from runner.analysis.summary import with_group
from runner.engine import jobs, outputs
from runner.engine.remote_jobs import launch_and_watch
from runner.matrix.launcher import Sweeper
from runner.processes.pool import Pool
from runner.records import codec
from runner.records.results import Job, Results
from runner.render.progress import Progress
from runner.render.wording import model_name
from runner.storage.folder import SweepFolder, write_atomically

# A group's samples are written as it ends. Rewriting the whole results file may take at most 1/50 of the time.
REWRITE_SPACING = 50


class Measurement:
    def __init__(self, results: Results, folder: SweepFolder, progress: Progress) -> None:
        self._results, self._folder, self._progress = results, folder, progress
        self._next_rewrite = 0.0
        self._jobs = {
            group.id: Job(str(folder.path), group.id, pending)
            for group, cells in results.by_group()
            if (pending := [cell for cell in cells if cell.status == "pending"])
        }

    def run(self, pool: Pool | None, sweeper: Sweeper | None) -> None:
        """Without a pool, the groups run wherever the sweeper's launcher puts them."""
        outputs.write_data(self.collect(), self._folder)
        for group_id, waiting in self._jobs.items():
            write_atomically(self._folder.job(group_id), codec.dumps(waiting))
        if pool:
            self._run_here(pool, sweeper)
        elif sweeper and self._jobs:
            self._run_elsewhere(sweeper)

    def collect(self) -> Results:
        """The results, with every group whose samples are on disk."""
        for group_id in list(self._jobs):
            self._take_in(group_id)
        return self._results

    def _run_here(self, pool: Pool, sweeper: Sweeper | None) -> None:
        waiting = list(self._jobs.values())
        total, done = sum(len(each.cells) for each in waiting), 0
        for index, current in enumerate(waiting):
            where = f"group {index + 1} of {len(waiting)}, " if len(waiting) > 1 else ""

            def show(sets: int, share: float, done: int = done, current: Job = current, where: str = where) -> None:
                doing = f"{where}{model_name(current.cells[0])}, set {sets + 1}"
                self._progress.update((done + share * len(current.cells)) / total, doing)

            means = jobs.Lent(pool, show, self._progress.say)
            token = jobs.lent.set(means)
            try:
                if sweeper:
                    sweeper.launch(self._folder.path, [self._folder.job(current.group)], index)
                else:
                    jobs.measure(current, means)
            finally:
                jobs.lent.reset(token)
            self._take_in(current.group)
            self._rewrite_results()
            done += len(current.cells)

    def _run_elsewhere(self, sweeper: Sweeper) -> None:
        total = len(self._jobs)

        def missing() -> set[str]:
            if self._results is not self.collect():
                self._rewrite_results()
            self._progress.update(1 - len(self._jobs) / total, f"{total - len(self._jobs)} of {total} jobs are back")
            return set(self._jobs)

        lost = launch_and_watch(sweeper, self._folder, list(self._jobs), missing)
        cells = [
            dataclasses.replace(cell, reason=lost[cell.group])
            if cell.group in lost and cell.status == "pending"
            else cell
            for cell in self._results.cells
        ]
        self._results = dataclasses.replace(self._results, cells=cells)

    def _take_in(self, group_id: str) -> None:
        if samples := self._folder.read_samples(group_id):
            self._results = with_group(self._results, group_id, samples)
            del self._jobs[group_id]

    def _rewrite_results(self) -> None:
        if (started := time.monotonic()) >= self._next_rewrite:
            outputs.write_data(self._results, self._folder)
            self._next_rewrite = started + REWRITE_SPACING * (time.monotonic() - started)
