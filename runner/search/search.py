"""`best`: a search that is stored as a sweep of one group, and ends with a folder that has been tried."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from runner.analysis.summary import with_group
from runner.engine import interrupts, outputs
from runner.engine.jobs.group import testbed_for
from runner.engine.new_sweep import affordable_effort, in_their_revisions, new_results, store_of
from runner.engine.outcome import Outcome
from runner.engine.session import NO_TIME, Session, deadline_of
from runner.engine.stored import lookup
from runner.matrix.drafts import Draft, Matrix
from runner.processes.connection import OutOfTimeError
from runner.processes.pool import Pool
from runner.records import codec
from runner.records.errors import UserError
from runner.records.results import Group, Job, Results, Sources
from runner.records.setup import Effort
from runner.render.answers import best as wording
from runner.render.progress import Progress
from runner.scheduling.testbed import LocalTestbed
from runner.search.candidates import Candidates
from runner.search.handing_over import hand_over
from runner.search.race import Race
from runner.search.stages import Stages
from runner.storage import sources
from runner.storage.claim import claimed
from runner.storage.folder import SweepFolder, write_atomically
from runner.storage.revisions import Revisions

# Of the time that is left once the imports are done: when the race must end, and when the confirmation must.
RACE_SHARE, CONFIRMATION_SHARE = 0.5, 0.8
TEMPLATES = 4  # each imports every mode's libraries, which takes several seconds
SECONDS_FOR_A_TEMPLATE = 40  # of limit.time_s
NEEDS_A_LIMIT = "it is lossy, and enters only under limit.error or limit.metric_drop"


def find_best(matrix: Matrix, arguments: list[str] | None, started: float, keeps_processes: bool = False) -> Outcome:
    """`started` is when the user asked, on the monotonic clock."""
    asked = _drafts(matrix)
    first = asked[0].setup
    if (taken := SweepFolder(matrix.folder).handed_over).exists():
        raise UserError(f"{taken} exists, and a sweep overwrites nothing. Choose another folder.")
    with claimed(matrix.folder) as folder, Session(store_of(matrix), keeps_processes=keeps_processes) as session:
        revisions = Revisions(folder.revisions)
        drafts, setups = in_their_revisions(asked, revisions)
        machines = session.start(setups + [setups[0].changed(quantize="int8")] * first.limit.allows_loss)
        candidates = Candidates(drafts, [*matrix.versus, *["batch_size"] * (first.goal == "throughput")], machines)
        results = new_results(
            matrix,
            ["reproduce", str(folder.path), "--trust"] if arguments is None else arguments,
            swept=list(drafts[0].swept),
            sources=Sources(revisions=revisions.commits),
            groups=[Group(candidates.seeds[0].group, asked_baseline=candidates.seeds[0].id)],
            cells=candidates.seeds,
        )
        results = sources.take(results, folder)
        job = Job(str(folder.path), results.groups[0].id, results.cells, copies=sources.copies(results.sources, folder))
        with testbed_for(job, session.pool, session.progress.say) as testbed:
            search = Search(results, folder, candidates, matrix, session.pool, testbed, session.progress)
            interrupted = search.run(deadline_of(first, started))
        with interrupts.ignored():
            return dataclasses.replace(session.measure(search.results(), folder), interrupted=interrupted)


class Search:
    def __init__(
        self,
        planned: Results,
        folder: SweepFolder,
        candidates: Candidates,
        matrix: Matrix,
        pool: Pool,
        testbed: LocalTestbed,
        progress: Progress,
    ) -> None:
        self._planned, self._folder, self._progress = planned, folder, progress
        self._pool, self._testbed = pool, testbed
        self._race = Race(testbed, testbed.monitor(progress.say), self._after_set, progress.say)
        self._stages = Stages([c for c in planned.cells if c.status == "pending"], candidates, self._race, matrix.typed)
        self._not_tried: list[str] = []
        self._handed: dict[str, Any] = {"recipe_problem": "the search did not end"}

    def run(self, deadline: float) -> bool:
        """Returns whether the user has interrupted it."""
        now = time.monotonic()
        race_end, confirmation_end = (now + share * (deadline - now) for share in (RACE_SHARE, CONFIRMATION_SHARE))
        try:
            self._race_until(race_end, confirmation_end)
            self._announce(f"Confirming {wording.names(self._race.contenders or self._race.cells[:1])}")
            with self._until(confirmation_end):
                self._race.confirm(self._effort_within(confirmation_end - time.monotonic()))
            self._hand_over(deadline)
        except KeyboardInterrupt:
            if not self._race.cells:
                raise
            return True
        if not self._race.cells:
            raise UserError(NO_TIME)
        return False

    def results(self) -> Results:
        race, planned = self._race, self._planned
        cells = [*race.cells, *(cell for cell in planned.cells if cell.status == "skipped")]
        varying = (
            key for key in cells[0].axes if len({str(c.axes[key]) for c in cells if c.axes[key] is not None}) > 1
        )
        swept = list(dict.fromkeys(["mode", *planned.swept, *varying]))
        groups = [dataclasses.replace(planned.groups[0], asked_baseline=cells[0].id)]
        best = dataclasses.replace(
            race.best(),
            not_tried=[*self._stages.passed_over, *self._not_tried],
            **self._handed,
        )
        samples = self._testbed.completed(race.samples())
        write_atomically(self._folder.samples(groups[0].id), codec.dumps(samples))
        results = dataclasses.replace(planned, swept=swept, groups=groups, cells=cells, best=best)
        return with_group(results, groups[0].id, samples)

    def _race_until(self, end: float, latest: float) -> None:
        """The baseline may take until `latest`, since there is no answer without it."""
        for stage in filter(None, self._stages):
            self._testbed.add(stage)
            self._announce(f"Trying {wording.names(stage)}")
            with self._until(end if self._race.cells else latest):
                self._race.enter(stage)
                continue
            self._not_tried.append(f"{wording.names(stage)} and any later candidates, for want of time")
            return

    def _hand_over(self, deadline: float) -> None:
        results = self.results()
        if winner := wording.winner(results):
            self._announce("Writing the folder, and trying it")
            self._handed = {"recipe_problem": "limit.time_s left no time to run it"}
            with self._until(deadline):
                self._handed = hand_over(winner, results, self._folder, self._testbed)

    def _effort_within(self, seconds: float) -> Effort:
        effort = self._planned.cells[0].setup.measure
        return dataclasses.replace(
            effort, budget_s=min(effort.budget_s, seconds / 2 / (1 + len(self._race.contenders)))
        )

    @contextlib.contextmanager
    def _until(self, deadline: float) -> Iterator[None]:
        self._pool.deadline = deadline
        try:
            yield
        except OutOfTimeError:
            self._race.stopped = "time"

    def _announce(self, doing: str) -> None:
        self._progress.say(f"{doing}.{self._leader()}")

    def _after_set(self) -> None:
        """Written at once, so that even a kill leaves the best so far."""
        outputs.write_data(self.results(), self._folder)
        lookup.remember_as_latest(self._folder)
        self._progress.update(None, f"set {self._race.sets + 1}.{self._leader()}")

    def _leader(self) -> str:
        return wording.leader(self._race.best(), self._race.cells)


def _drafts(matrix: Matrix) -> list[Draft]:
    if matrix.gate or matrix.dry_run or not matrix.launcher.is_local:
        raise UserError(
            "best chooses each candidate by the last ones, on this machine. Leave out gate, dry_run and launchers."
        )
    first = next((draft.setup for draft in matrix.drafts if not draft.skip_reason), None)
    if first is None:
        raise UserError(f"There is nothing to measure: {matrix.drafts[0].skip_reason}.")
    if first.is_lossy and not first.limit.allows_loss:
        lossy = next(iter(first.lossy_axes), "mode")
        raise UserError(f"{lossy} changes the results. Say by how much it may, as with limit.error=0.01.")
    effort = affordable_effort(matrix, first, TEMPLATES, SECONDS_FOR_A_TEMPLATE)
    return [_entered(draft, effort) for draft in matrix.drafts]


def _entered(draft: Draft, effort: Effort) -> Draft:
    is_barred = draft.setup.is_lossy and not draft.setup.limit.allows_loss
    skip_reason = draft.skip_reason or (NEEDS_A_LIMIT if is_barred else None)
    return dataclasses.replace(
        draft, setup=draft.setup.changed(measure=effort, as_shipped=True), skip_reason=skip_reason
    )
