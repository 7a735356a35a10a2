"""One file for each finding, named after its code.

It defines `find(cell, group, cells)`, which returns a message and advice or None, and `RANK`: the lower, the sooner
the finding is shown.
"""

import functools
import importlib
import pkgutil
from types import ModuleType

from runner.records.results import Cell, Finding, Group


def of(cell: Cell, group: Group, cells: list[Cell]) -> list[Finding]:
    """`cells` are all of the group's."""
    if not cell.ok:
        return []
    found = ((code, module.find(cell, group, cells), module.RANK) for code, module in _finders())
    return [Finding(code, words[0], words[1], rank) for code, words, rank in found if words]


@functools.cache
def _finders() -> list[tuple[str, ModuleType]]:
    modules = {info.name: importlib.import_module(f"{__name__}.{info.name}") for info in pkgutil.iter_modules(__path__)}
    return sorted(modules.items(), key=lambda item: item[1].RANK)
