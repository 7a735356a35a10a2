"""Comparing two stored sweeps, or the parts of them that the user picks."""

import dataclasses

from runner.analysis.across_sweeps.comparison import compare
from runner.analysis.across_sweeps.pairing import pair
from runner.analysis.summary import with_group
from runner.engine.stored.lookup import Stored
from runner.records import settings
from runner.records.comparison import Comparison
from runner.records.errors import UserError, suggest
from runner.records.results import Results


def compare_sweeps(a: Results, b: Stored, filters: list[str]) -> Comparison:
    """Compare two sweeps, narrowed by the KEY=VALUE `filters`.

    If B has A's baseline cell but used another baseline, B's speedups are first recomputed against that cell.
    """
    both = [a, b.results]
    for text in filters:
        both = narrowed(both, text)
    (a, results), baselines = both, {group.baseline for group in a.groups}
    wanted = {theirs.id for ours, theirs in pair(a, results).pairs if ours.id in baselines}
    whole = b.results
    groups = [] if results.best else results.by_group()  # a search's speedups are from its race
    for group, cells in groups:
        baseline = next((cell.id for cell in cells if cell.ok and cell.id in wanted), None)
        if baseline and group.baseline not in wanted and (samples := b.folder.read_samples(group.id)):
            whole = with_group(whole, group.id, samples, baseline)
    found = compare(a, whole.only({cell.id for cell in results.cells}))
    return dataclasses.replace(found, rebased=whole is not b.results)


def among_themselves(stored: Stored, ids: set[str], baselines: set[str | None], suffix: str) -> Results:
    """The results with speedups against those of the cells in `ids` that are the `baselines`, or their twins."""
    results = stored.results
    for cell in results.cells:
        is_baseline = cell.ok and cell.id in ids and cell.id.removesuffix(suffix) in baselines
        if is_baseline and cell.speedup and (samples := stored.folder.read_samples(cell.group)):
            results = with_group(results, cell.group, samples, cell.id)
    return results


def narrowed(sweeps: list[Results], text: str) -> list[Results]:
    """Apply a KEY=VALUES filter: keep the groups that have one of the values, less their cells with another value.

    A sweep in which no cell matches is kept whole.
    """
    key, _, values = text.lstrip("+").partition("=")
    runs = [[(cell, settings.what_runs(cell.setup)) for cell in results.cells] for results in sweeps]
    present = settings.values_by_key(own for side in runs for _, own in side)
    if key not in present:
        raise UserError(f"Neither sweep has the key {key}. {suggest(key, present)}")
    wanted = {value for value in present[key] if f",{value}," in f",{values},"}  # a list has commas of its own
    if not wanted:
        raise UserError(f"Neither sweep has {key}={values}. {suggest(values, present[key])}")
    found = []
    for results, side in zip(sweeps, runs, strict=True):
        groups = {cell.group for cell, own in side if own.get(key) in wanted}
        kept = {cell.id for cell, own in side if cell.group in groups and (key not in own or own[key] in wanted)}
        found.append(results.only(kept) if kept else results)
    return found
