"""The real race of `best`, on the scripted machine."""

from dataclasses import replace

from runner.records.setup import Limits
from runner.search.journal import Journal
from runner.search.race import Race
from tests.support.records import bare_cells
from tests.support.scripted import QuietMonitor


def candidates(names, **settings):
    """The settings are limits, or fields of `measure`."""
    limits = {key: settings.pop(key) for key in vars(Limits()) if key in settings}
    return [replace(cell, setup=replace(cell.setup, limit=Limits(**limits))) for cell in bare_cells(names, **settings)]


def race(testbed, *stages, inherited=None, **journal):
    found = Race(Journal(testbed, QuietMonitor(), seed=testbed.random.random(), **journal), inherited=inherited)
    found.run(stages)
    return found
