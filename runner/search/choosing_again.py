"""A new search under other limits, which takes over what an earlier one has built and measured."""

import dataclasses
import itertools
import shutil
from pathlib import Path

from runner.engine.new_sweep import new_header
from runner.engine.outcome import Outcome
from runner.engine.repeating import plans
from runner.engine.repeating.plans import Plan
from runner.engine.repeating.resumption import unchanged_session
from runner.engine.session import deadline_of
from runner.engine.stored.lookup import Stored
from runner.matrix.drafts import Draft
from runner.matrix.setups import with_limits
from runner.records import shell
from runner.records.errors import UserError
from runner.records.results import Cell, Results
from runner.records.samples import CellSamples
from runner.records.setup import Limits
from runner.render.sweep import command_lines
from runner.search import search
from runner.storage.claim import claimed
from runner.storage.folder import SweepFolder


def choose_again(stored: Stored, overrides: list[str], uri: str | None, trusted: bool, started: float) -> Outcome:
    """The earlier search stays as it is, since a program may be using its folder."""
    _refuse_unless_ended(stored)
    earlier = plans.load(stored.folder, trusted)
    first = with_limits(earlier.results.cells[0].setup, overrides)
    search.refuse_a_lossy_baseline(first)
    plan = _under(first.limit, overrides, earlier, stored)
    with unchanged_session(stored, plan.results, search.setups_of(plan), uri) as session:
        folder = session.enter_context(claimed(_beside(stored.folder.path)))
        _take_over_files(stored.folder, folder)
        plans.keep(plan, folder)
        session.progress.say(f"Choosing again, in {shell.quoted(folder.path)}.")
        return search.follow(plan, plan.results, folder, session, deadline_of(first, started))()


def _refuse_unless_ended(stored: Stored) -> None:
    results, folder = stored.results, stored.folder
    if not results.best:
        raise UserError("Only a search of `best` can choose again under other limits. Leave them out to go on.")
    if folder.plan.exists():
        raise UserError(
            f"This search has not ended. Let it, and then choose again:\n  {shell.command('resume', folder.path)}"
        )
    if not folder.ended_plan.exists():
        why = search.why_not_again(results) or "it has kept no plan"
        raise UserError(f"This search cannot choose again: {why}. Run its command with the new limits.")


def _under(limit: Limits, overrides: list[str], earlier: Plan, stored: Stored) -> Plan:
    keys = tuple(override.partition("=")[0] for override in overrides)
    arguments = stored.results.arguments
    seeds, passed_over = _without_the_passed_over(earlier.results.cells, stored.results)
    results = dataclasses.replace(
        earlier.results,
        **new_header(earlier.results.git),
        arguments=command_lines.edited(arguments, keys, tuple(overrides)) if arguments[:1] == ["best"] else arguments,
        cells=[_seed_under(limit, cell) for cell in seeds],
        sources=stored.results.sources,
    )
    drafts = [_draft_under(limit, draft) for draft in earlier.drafts]
    inherited = earlier.inherited | _measured(stored.results, stored.folder)
    inherited = {id_: _without_a_partial_metric(one, limit, stored.results) for id_, one in inherited.items()}
    return dataclasses.replace(
        earlier, results=results, drafts=drafts, inherited=inherited, passed_over=[*earlier.passed_over, *passed_over]
    )


def _without_the_passed_over(seeds: list[Cell], earlier: Results) -> tuple[list[Cell], list[str]]:
    """Leave out the modes that the earlier search chose not to try, and name them. Not if it only lacked the time."""
    if earlier.best and earlier.best.stopped:
        return seeds, []
    tried = {cell.setup.mode.name for cell in earlier.cells}
    untried = [seed.setup.mode.name for seed in seeds if seed.setup.mode.name not in tried]
    return [seed for seed in seeds if seed.setup.mode.name in tried], list(dict.fromkeys(untried))


def _draft_under(limit: Limits, draft: Draft) -> Draft:
    setup, to_run = draft.setup.changed(limit=limit), draft.to_run and draft.to_run.changed(limit=limit)
    return dataclasses.replace(
        draft, setup=setup, to_run=to_run, skip_reason=search.why_skipped(setup, draft.skip_reason)
    )


def _seed_under(limit: Limits, seed: Cell) -> Cell:
    setup = seed.setup.changed(limit=limit)
    reason = search.why_skipped(setup, seed.reason if seed.status == "skipped" else None)
    return dataclasses.replace(seed, setup=setup, status="skipped" if reason else "pending", reason=reason)


def _measured(results: Results, folder: SweepFolder) -> dict[str, CellSamples]:
    """The samples, without what the old limits made of them."""
    group = folder.read_samples(results.groups[0].id)
    found = dict(group.cells) if group else {}
    for cell in results.cells:
        if cell.breaks_a_limit and cell.id in found:
            found[cell.id] = dataclasses.replace(found[cell.id], status="ok", reason=None)
    return found


def _without_a_partial_metric(samples: CellSamples, limit: Limits, earlier: Results) -> CellSamples:
    """The first rows have ruled out the old limit, and say too little about a wider one."""
    scores, old = samples.inspection.scores, earlier.cells[0].setup.limit
    is_still_out = limit.on_metric is not None and old.on_metric is not None and limit.on_metric <= old.on_metric
    is_another_metric = scores and limit.on_metric is not None and (scores.name == "kl") != (limit.kl is not None)
    if not scores or (not is_another_metric and (not scores.is_cut_short or is_still_out)):
        return samples
    deviation = samples.inspection.deviation
    deviation = deviation and dataclasses.replace(deviation, metric=None, baseline_metric=None)
    inspection = dataclasses.replace(samples.inspection, scores=None, metric=None, deviation=deviation)
    return dataclasses.replace(samples, inspection=inspection)


def _beside(earlier: Path) -> Path:
    names = (f"{earlier.name}-{number}" for number in itertools.count(2))
    return next(path for path in map(earlier.with_name, names) if not path.exists())


def _take_over_files(earlier: SweepFolder, folder: SweepFolder) -> None:
    try:
        for name in "source", "logs", "builds":
            if (place := getattr(earlier, name)).is_dir():
                shutil.copytree(place, getattr(folder, name), symlinks=True)
    except OSError as error:
        raise UserError(f"Cannot copy what the search has built to {folder.path}: {error}. Free some space.") from error
