"""`environment=` in a reproduction: its cells under the original's Python and packages, under this one's, or both."""

import dataclasses
from collections.abc import Callable, Iterator

from runner.engine import environments
from runner.records.errors import UserError
from runner.records.grouping import grouped
from runner.records.locks import OURS, Lock, by_canonical_name
from runner.records.machine import Machine
from runner.records.results import Cell, Results
from runner.records.setup import CURRENT, ORIGINAL, Setup
from runner.render.numbers import listed

MOST_NAMED = 6


def in_each(names: list[str], results: Results, then: Results) -> Results:
    """Give each cell a twin for each environment. Those of the first keep their ids, and so have the baselines."""
    by_id, locks = {cell.id: cell for cell in then.cells}, {}
    cells = []
    for cell in results.cells:
        for name in names:
            lock = ""
            if name == ORIGINAL and cell.status == "pending":
                found = _lock_for(by_id[cell.id], then)
                lock, locks[found.id] = found.id, found
            cells.append(_in(name, lock, cell, names))
    swept = [*results.swept, "environment"] if len(names) > 1 else results.swept
    return dataclasses.replace(results, cells=cells, swept=swept, locks=locks)


def only(name: str, results: Results) -> Results:
    """The cells of one environment, with the ids and names that the original has for them."""
    kept = results.only({cell.id for cell in results.cells if cell.setup.environment == name})
    if "environment" not in results.swept:
        return kept

    def as_in_the_original(cell: Cell) -> Cell:
        words = {key: getattr(cell, key).removesuffix(f" {name}") for key in ("name", "way")}
        return dataclasses.replace(cell, id=cell.id.removesuffix(f"-{name}"), **words)

    groups = [
        dataclasses.replace(group, baseline=group.baseline and group.baseline.removesuffix(f"-{name}"))
        for group in kept.groups
    ]
    swept = [key for key in results.swept if key != "environment"]
    return dataclasses.replace(kept, cells=[*map(as_in_the_original, kept.cells)], groups=groups, swept=swept)


def of_the_first(results: Results) -> Results:
    return only(results.cells[0].setup.environment, results)


def with_needs(results: Results, then: Results, placed: Callable[[Setup], Setup]) -> Results:
    """Note in each lock the packages that the original's cells have imported, or that their code names."""
    locks = dict(results.locks)
    for id_, setups in grouped(
        (cell.setup.lock, placed(cell.setup)) for cell in results.cells if cell.setup.lock
    ).items():
        needed = environments.needed_by(setups, environments.installed_in(CURRENT).providers)
        needed |= {name for cell in then.cells if cell.lock == id_ for name in cell.environment.get("packages", ())}
        locks[id_] = dataclasses.replace(
            locks[id_], needed=sorted(needed & by_canonical_name(locks[id_].packages).keys())
        )
    return dataclasses.replace(results, locks=locks)


def differences(results: Results, then: Results, machines: dict[str, Machine]) -> Iterator[str]:
    """How each environment here differs from the original's, in Python and in the packages that its cells used."""
    by_id = {cell.id: cell for cell in then.cells}
    alike = grouped((cell.setup.interpreter, cell) for cell in results.cells if cell.status == "pending")
    for interpreter, cells in alike.items():
        machine, name = machines[interpreter], cells[0].setup.environment
        originals = [by_id[cell.id.removesuffix(f"-{name}")] for cell in cells]
        before = next(filter(None, map(then.lock_of, originals)), None)
        if machine.problem or not before:
            continue
        used = {"torch", *(package for cell in originals for package in cell.environment.get("packages", ()))}
        old, new = ({"Python": one.python} | by_canonical_name(one.packages) for one in (before, machine.lock))
        known = old.keys() & {"Python", *used} - {OURS}
        changed = [
            f"{package} {new.get(package, 'missing')} (was {old[package]})"
            for package in sorted(known, key=lambda one: (one in new, one != "torch", one))
            if new.get(package) != old[package] and not old[package].endswith("editable")
        ]
        if changed and name == ORIGINAL:
            yield f"Warning: the original's environment could be built only with {listed(changed, MOST_NAMED)}."
        elif changed:
            fix = "" if "environment" in results.swept else f" environment={ORIGINAL} builds the original's."
            yield f"The current environment has {listed(changed, MOST_NAMED)}.{fix}"


def _lock_for(cell: Cell, then: Results) -> Lock:
    alike = (other for other in then.cells if other.setup.interpreter == cell.setup.interpreter)
    if lock := then.lock_of(cell) or next(filter(None, map(then.lock_of, alike)), None):
        return lock
    raise UserError(f"The sweep does not say which packages {cell.name} ran with. Leave out environment={ORIGINAL}.")


def _in(name: str, lock: str, cell: Cell, names: list[str]) -> Cell:
    suffix = f" {name}" if len(names) > 1 else ""
    return dataclasses.replace(
        cell,
        id=cell.id if name == names[0] else f"{cell.id}-{name}",
        name=cell.name + suffix,
        way=cell.way + suffix,
        axes=cell.axes | {"environment": name},
        setup=dataclasses.replace(cell.setup, environment=name, lock=lock),
    )
