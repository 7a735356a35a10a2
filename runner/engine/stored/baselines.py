"""Recomputing a stored sweep's speedups from its samples, against another baseline."""

from runner.analysis.summary import with_group
from runner.engine.stored import lookup
from runner.engine.stored.lookup import Stored
from runner.records.errors import UserError
from runner.records.results import Results


def with_baseline(stored: Stored, name: str) -> Results:
    results = stored.results
    if results.best:
        raise UserError("--baseline does not work for a search: its candidates were not all timed beside each other.")
    named = lookup.cells_named(results, name)
    if not any(cell.ok for cell in named):
        raise UserError(f"{name} cannot be the baseline: it is {named[0].status} ({named[0].reason}).")
    for cell in named:
        if cell.ok:
            samples = stored.folder.read_samples(cell.group)
            if samples is None:
                raise UserError("--baseline needs the samples/ beside results.json. Give the sweep's folder or run id.")
            results = with_group(results, cell.group, samples, cell.id)
    return results
