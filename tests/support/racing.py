"""The real race of `best`, on the scripted machine."""

from dataclasses import replace

from runner.records.setup import Limits
from runner.search.race import Race
from tests.support.records import bare_cells
from tests.support.scripted import QuietMonitor


def candidates(names, **limits):
    return [replace(cell, setup=replace(cell.setup, limit=Limits(**limits))) for cell in bare_cells(names)]


def race(testbed, *stages, after_set=lambda: None):
    found = Race(testbed, QuietMonitor(), after_set, seed=testbed.random.random())
    for stage in stages:
        found.enter(stage)
    found.confirm(stages[0][0].setup.measure)
    return found
