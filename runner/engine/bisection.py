"""Running `bisect`. Each comparison of two commits is a group of one sweep; resuming reuses the measured groups."""

import dataclasses
import functools
import math
import shutil
from collections.abc import Callable

from runner.analysis.across_sweeps.bisection import Bisector, confirm
from runner.analysis.summary import with_group
from runner.engine import outputs
from runner.engine.new_sweep import at_revision, new_results, store_of
from runner.engine.outcome import Outcome
from runner.engine.repeating import plans
from runner.engine.repeating.plans import Plan
from runner.engine.repeating.resumption import unchanged_session
from runner.engine.session import Session
from runner.engine.stored.lookup import Stored
from runner.matrix import cells as planning
from runner.matrix.drafts import Draft, Matrix
from runner.records import codec
from runner.records.errors import UserError
from runner.records.results import Bisection, Cause, Cell, Job, Results, Speedup
from runner.records.setup import Setup
from runner.records.sources import Sources
from runner.render.answers import bisection as wording
from runner.storage import leftovers, sources
from runner.storage.claim import claimed
from runner.storage.folder import SweepFolder
from runner.storage.revisions import Revisions

STOPPED = Bisection(None, "It was stopped before it had found a commit.")


def bisect(matrix: Matrix, good: str, bad: str, arguments: list[str]) -> Outcome:
    drafts = _drafts(matrix)
    with claimed(matrix.folder) as folder, Session(store_of(matrix)) as session:
        revisions = Revisions(folder.revisions)
        commits = revisions.line(drafts[0].setup, good, bad)
        ends = _ends(drafts, commits, revisions)
        session.start(ends)
        data = Sources(data=sources.digests_outside(ends, folder))
        results = new_results(matrix, arguments, swept=["revision"], sources=data, groups=[], cells=[])
        plan = Plan(results, drafts, commits=commits)
        plans.keep(plan, folder)
        return _follow(plan, folder, session, revisions)


def go_on(plan: Plan, stored: Stored, uri: str | None) -> Outcome:
    revisions = Revisions(stored.folder.revisions)
    with unchanged_session(stored, plan.results, _ends(plan.drafts, plan.commits, revisions), uri) as session:
        return _follow(plan, stored.folder, session, revisions)


def _follow(plan: Plan, folder: SweepFolder, session: Session, revisions: Revisions) -> Outcome:
    comparisons = Comparisons(session, folder, revisions, dataclasses.replace(plan.results, bisection=STOPPED))
    try:
        with leftovers.building_in(folder):
            found = _find(comparisons, revisions, plan.drafts, plan.commits)
    except KeyboardInterrupt:
        if not comparisons.has_measured:
            raise
        found = STOPPED
    shutil.rmtree(folder.source, ignore_errors=True)  # left by an earlier, interrupted try
    results = dataclasses.replace(comparisons.results, bisection=found, sources=Sources(revisions=revisions.commits))
    outcome = session.finish(sources.take(results, folder), folder, interrupted=found is STOPPED)
    if found is not STOPPED:
        plans.discard(folder)
    return outcome


class Comparisons:
    def __init__(self, session: Session, folder: SweepFolder, revisions: Revisions, results: Results) -> None:
        self._session, self._folder, self._revisions = session, folder, revisions
        self.results, self.has_measured = results, False
        session.pool.builds = folder.builds

    def until(
        self, draft: Draft, old: str, new: str, efforts: tuple[float, ...], is_decided: Callable[[Speedup], bool]
    ) -> Speedup | None:
        """Measure the new commit's speedup over the old at each effort in turn, until `is_decided` accepts it.

        Each measurement uses fresh processes. Returns None if either commit does not run.
        """
        for effort in efforts:
            speedup = self._measure(draft, old, new, effort)
            if speedup is None or is_decided(speedup):
                break
        return speedup

    def _measure(self, draft: Draft, old: str, new: str, effort: float) -> Speedup | None:
        usual = draft.setup.measure
        sets = max(usual.max_sets, math.ceil(effort * usual.max_sets))
        measure = dataclasses.replace(usual, budget_s=effort * usual.budget_s, max_sets=sets, overtime=False)
        draft = dataclasses.replace(draft, setup=dataclasses.replace(draft.setup, measure=measure), swept={})
        pair = [at_revision(draft, commit) for commit in (old, new)]
        if not all(self._revisions.has_model(one.setup) for one in pair):
            return None
        pair = [dataclasses.replace(one, to_run=self._revisions.apply(one.setup)) for one in pair]
        (group,), planned = planning.plan(pair, [], self._session.pool.machines())
        cells = [_numbered(cell, len(self.results.groups) + 1) for cell in planned]
        group = dataclasses.replace(group, id=cells[0].group, asked_baseline=cells[0].id)
        self.results = dataclasses.replace(
            self.results, groups=[*self.results.groups, group], cells=self.results.cells + cells
        )
        if not (samples := self._folder.read_samples(group.id)):
            self.has_measured = True
            outputs.write_data(self.results, self._folder)
            samples = self._session.measure_group(Job(str(self._folder.path), group.id, cells), f"{new} against {old}")
            shutil.rmtree(self._folder.builds, ignore_errors=True)
        self.results = with_group(self.results, group.id, samples)
        self._session.progress.say(wording.comparison(self.results.cells[-2:]))
        return self.results.cells[-1].speedup


def _find(comparisons: Comparisons, revisions: Revisions, drafts: list[Draft], commits: list[str]) -> Bisection:
    """Find the commits that caused the slowdown. With several cells, bisect the cell that slowed down most."""
    good, bad = commits[0], commits[-1]
    ends = [(confirm(functools.partial(comparisons.until, draft), good, bad), draft) for draft in drafts]
    slower = [(speedup, draft) for speedup, draft in ends if speedup and speedup.verdict == "slower"]
    if not slower:
        return Bisection(None, wording.no_slowdown(good, bad, comparisons.results.cells))
    whole, draft = min(slower, key=lambda pair: pair[0].value)
    compare, branches = functools.partial(comparisons.until, draft), functools.partial(revisions.merged, draft.setup)
    suspects = Bisector(compare, branches, whole, draft.setup.measure.margin).suspects(commits, whole)
    causes = [one for one in suspects if one.is_cause]
    named = [
        Cause(revisions.commits[one.boundary.first_bad], one.speedup, one.share)
        for one in causes
        if one.speedup and not one.boundary.skipped
    ]
    describe = functools.partial(revisions.describe, draft.setup)
    culprit = named[0].commit if causes and not causes[0].boundary.skipped else None
    return Bisection(culprit, wording.answer(suspects, whole, describe, draft.swept), named)


def _ends(drafts: list[Draft], commits: list[str], revisions: Revisions) -> list[Setup]:
    return [revisions.apply(at_revision(draft, end).setup) for draft in drafts for end in (commits[0], commits[-1])]


def _drafts(matrix: Matrix) -> list[Draft]:
    drafts = {codec.dumps(draft.setup): draft for draft in matrix.drafts if not draft.skip_reason}
    if not drafts:
        raise UserError(f"There is nothing to measure: {matrix.drafts[0].skip_reason}.")
    return list(drafts.values())


def _numbered(cell: Cell, number: int) -> Cell:
    """Add a number to the cell's id, group and name, which must stay unique when a commit is measured again."""
    cell_id, group_id = f"{cell.id}-{number}", f"{cell.group}-{number}"
    return dataclasses.replace(cell, id=cell_id, group=group_id, name=f"{cell.name} #{number}")
