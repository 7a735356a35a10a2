"""The cells of a search. Each is one of the user's drafts, or an earlier candidate with some settings changed."""

import dataclasses
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from runner.matrix.cells import PATH_AXES, plan
from runner.matrix.drafts import Draft
from runner.records.axes import applies, in_a_name, is_version, value_of
from runner.records.errors import UserError
from runner.records.machine import Machine
from runner.records.results import Cell

Changes = dict[str, Any]

# A cell's axes always hold the top-level keys. These options are added, since a search may change them.
VARIED_OPTIONS = (
    *("mode.freezing", "mode.compile_mode", "task.fused", "task.cache"),
    *("task.workers", "task.persistent", "task.accumulate"),
)


class Candidates:
    def __init__(self, drafts: list[Draft], versus: list[str], machines: Mapping[str, Machine]) -> None:
        self._versus, self._machines, self._swept = versus, machines, list(drafts[0].swept)
        self._drafts: list[Draft] = []
        self._origins: dict[str, tuple[Draft, Changes]] = {}
        self._group = ""
        self.seeds = self._plan([(draft, {}) for draft in drafts])

    def varied(self, parent: Cell, changes: Changes) -> list[Cell]:
        """Return a list of the parent with these changes, or an empty list if that is a candidate already."""
        draft, earlier = self._origins[parent.id]
        return self._plan([(dataclasses.replace(draft, to_run=parent.setup), earlier | changes)])

    def cores(self, cell: Cell) -> int:
        """Return the number of cores that one process would use."""
        return self._machines[cell.setup.interpreter].threads

    def changes(self, cell: Cell) -> Changes:
        """Return the settings in which the cell differs from the user's draft."""
        return self._origins[cell.id][1]

    def _plan(self, origins: list[tuple[Draft, Changes]]) -> list[Cell]:
        drafts = [_changed(*origin) for origin in origins]
        self._drafts += drafts
        groups, planned = plan(self._drafts, self._versus, self._machines)  # all drafts, so that ids stay unique
        if len(groups) > 1 and not self._group:  # a later candidate may split the same rows into micro-batches
            differing = next(key for key in self._swept if len({str(cell.axes[key]) for cell in _firsts(planned)}) > 1)
            hint = " To search batch sizes, add goal=throughput." if differing == "batch_size" else ""
            raise UserError(f"best compares cells that do the same work, so {differing} takes one value.{hint}")
        self._group = self._group or groups[0].id
        cells = []
        for cell in (cell for cell in planned if cell.id not in self._origins):
            origin = self._origins[cell.id] = origins[[draft.to_run for draft in drafts].index(cell.setup)]
            name = self._name(cell, origin[1])
            cells.append(dataclasses.replace(cell, group=self._group, name=name, way=name))
        return cells

    def _name(self, cell: Cell, changes: Changes) -> str:
        """Name a cell by its mode and its swept or changed values only, since candidates share most others."""
        keys = (key for key in dict.fromkeys(["mode", *self._swept, *changes]) if applies(cell.setup, key))
        values = ((key, PurePath(cell.axes[key]).name if key in PATH_AXES else cell.axes[key]) for key in keys)
        name = " ".join(in_a_name(key, value) for key, value in values if value is not None)
        has_versions = any(is_version(key) and key != "revision" for key in self._swept)
        return cell.name if has_versions else name  # which has looked the versions up


def beside_the_cpu(drafts: list[Draft]) -> list[Draft]:
    """Move the runtimes that cannot use MPS to the CPU, and add eager there: a small model is often faster on it."""

    def on(device: str, draft: Draft) -> Draft:
        to_run = draft.to_run and draft.to_run.changed(device=device)
        setup = draft.setup.changed(device=device)
        return dataclasses.replace(draft, setup=setup, to_run=to_run, swept=draft.swept | {"device": device})

    placed = [on("cpu" if draft.setup.mode.traits.own_kernels else "mps", draft) for draft in drafts]
    return [*placed, *(on("cpu", draft) for draft in drafts if draft.setup.mode.is_eager)]


def _firsts(cells: list[Cell]) -> list[Cell]:
    return list({cell.group: cell for cell in reversed(cells)}.values())


def _changed(draft: Draft, changes: Changes) -> Draft:
    setup = draft.setup.with_values(changes)
    swept = draft.swept | {key: value for key, value in changes.items() if key in draft.swept}
    return dataclasses.replace(
        draft,
        setup=setup,
        swept=swept | {key: value_of(setup, key) for key in VARIED_OPTIONS},
        not_in_id=[key for key in draft.not_in_id if value_of(setup, key) == value_of(draft.setup, key)],
        to_run=(draft.to_run or draft.setup).with_values(changes),
    )
