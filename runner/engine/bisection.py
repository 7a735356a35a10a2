"""`bisect`: each comparison of two commits is a group of one sweep, and the last one confirms the answer."""

import dataclasses
import math
from collections.abc import Callable

from runner.analysis import bisection
from runner.analysis.summary import with_group
from runner.engine.new_sweep import at_revision, new_results, store_of
from runner.engine.outcome import Outcome
from runner.engine.session import Session
from runner.matrix.cells import plan
from runner.matrix.drafts import Draft, Matrix
from runner.records import codec
from runner.records.errors import UserError
from runner.records.machine import Machine
from runner.records.results import Bisection, Cell, Job, Results, Speedup
from runner.records.setup import WORKING_TREE
from runner.render.answers import bisection as wording
from runner.storage import sources
from runner.storage.claim import claimed
from runner.storage.folder import SweepFolder
from runner.storage.revisions import Revisions

# Multiples of the sweep's budget: each is tried only if the one before has not decided.
SEARCHING, CONFIRMING = (0.5, 2), (1, 4)


def bisect(matrix: Matrix, good: str, bad: str, arguments: list[str]) -> Outcome:
    drafts = _drafts(matrix)
    with claimed(matrix.folder) as folder, Session(store_of(matrix)) as session:
        revisions = Revisions(folder.revisions)
        commits = revisions.line(drafts[0].setup, good, bad)
        ends = [revisions.apply(at_revision(draft, end).setup) for draft in drafts for end in (commits[0], commits[-1])]
        results = new_results(matrix, arguments, swept=["revision"], groups=[], cells=[])
        comparisons = Comparisons(session, folder, revisions, session.start(ends), results)
        try:
            found, interrupted = _find(comparisons, revisions, drafts, commits), False
        except KeyboardInterrupt:
            if not comparisons.results.cells:
                raise
            found, interrupted = Bisection(None, "Interrupted before a commit was found."), True
        results = dataclasses.replace(comparisons.results, bisection=found)
        results = dataclasses.replace(
            results, sources=dataclasses.replace(results.sources, revisions=revisions.commits)
        )
        outcome = session.measure(sources.take(results, folder), folder)
        return dataclasses.replace(outcome, interrupted=interrupted)


class Comparisons:
    def __init__(
        self,
        session: Session,
        folder: SweepFolder,
        revisions: Revisions,
        machines: dict[str, Machine],
        results: Results,
    ) -> None:
        self._session, self._folder, self._revisions, self._machines = session, folder, revisions, machines
        self.results = results

    def until(
        self, draft: Draft, old: str, new: str, efforts: tuple[float, ...], is_decided: Callable[[Speedup], bool]
    ) -> Speedup | None:
        """The new commit's speedup over the old one, on fresh processes. None if either does not run."""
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
        (group,), planned = plan(pair, [], self._machines)
        number = len(self.results.groups) + 1
        cells = [_numbered(cell, number) for cell in planned]
        group = dataclasses.replace(group, id=cells[0].group, asked_baseline=cells[0].id)
        samples = self._session.measure_group(Job(str(self._folder.path), group.id, cells), f"{new} against {old}")
        groups, cells = [*self.results.groups, group], self.results.cells + cells
        self.results = with_group(dataclasses.replace(self.results, groups=groups, cells=cells), group.id, samples)
        self._session.progress.say(wording.comparison(self.results.cells[-2:]))
        return self.results.cells[-1].speedup


def _find(comparisons: Comparisons, revisions: Revisions, drafts: list[Draft], commits: list[str]) -> Bisection:
    """Of several cells, the one that has slowed down most is followed."""
    good, bad = commits[0], commits[-1]

    def has_verdict(speedup: Speedup) -> bool:
        return speedup.verdict != "inconclusive"

    ends = [(comparisons.until(draft, good, bad, CONFIRMING, has_verdict), draft) for draft in drafts]
    slower = [(speedup, draft) for speedup, draft in ends if speedup and speedup.verdict == "slower"]
    if not slower:
        return Bisection(None, wording.no_slowdown(good, bad, comparisons.results.cells))
    whole, draft = min(slower, key=lambda pair: pair[0].value)

    def judge(speedup: Speedup) -> bool | None:
        return bisection.judge(speedup, whole, draft.setup.measure.margin)

    def is_slower(commit: str) -> bool | None:
        speedup = comparisons.until(draft, good, commit, SEARCHING, lambda found: judge(found) is not None)
        if speedup is None:
            return None
        return bisection.guess(speedup, whole) if judge(speedup) is None else judge(speedup)

    found = bisection.search(commits, is_slower)
    last = comparisons.until(draft, found.last_good, found.first_bad, CONFIRMING, has_verdict)
    is_shown = last is not None and last.verdict == "slower" and not found.skipped
    answer = wording.answer(found, last, whole, revisions.subject(draft.setup, found.first_bad), draft.swept)
    return Bisection(revisions.commits[found.first_bad] if is_shown else None, answer)


def _drafts(matrix: Matrix) -> list[Draft]:
    if any(draft.setup.revision != WORKING_TREE for draft in matrix.drafts):
        raise UserError("bisect chooses the revisions itself. Leave out revision=.")
    if matrix.gate or matrix.dry_run or not matrix.launcher.is_local:
        raise UserError(
            "bisect measures on this machine, one step after the other. Leave out gate, dry_run and launchers."
        )
    drafts = {codec.dumps(draft.setup): draft for draft in matrix.drafts if not draft.skip_reason}
    if not drafts:
        raise UserError(f"There is nothing to measure: {matrix.drafts[0].skip_reason}.")
    return list(drafts.values())


def _numbered(cell: Cell, number: int) -> Cell:
    """A commit is measured several times, and ids and names must be unique in a sweep."""
    cell_id, group_id = f"{cell.id}-{number}", f"{cell.group}-{number}"
    return dataclasses.replace(cell, id=cell_id, group=group_id, name=f"{cell.name} #{number}")
