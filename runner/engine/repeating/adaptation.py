"""Fitting a stored sweep's cells to this machine. Nothing is changed unless the user says so."""

import dataclasses
import shutil
from pathlib import Path, PurePath
from typing import Any

from runner.machine import host
from runner.matrix.values import clean
from runner.records import applicability
from runner.records.errors import UserError, suggest
from runner.records.machine import MACHINE_AXES, Machine
from runner.records.parts import PLACE_OPTIONS
from runner.records.results import Cell, Results, Withheld
from runner.records.setup import CURRENT_PYTHON, Setup
from runner.records.workloads import kind_of
from runner.sandbox.digests import quick_digest
from runner.storage.sources import data_digest

FILE_KEYS = ("python", *(f"model.{option}" for option in PLACE_OPTIONS))
SWITCHES = {"true": True, "false": False}
KEYS = applicability.keys_of(applicability.REPRODUCE)


def parse(overrides: list[str]) -> dict[str, Any]:
    parsed = {}
    for key, _, value in (override.partition("=") for override in overrides):
        if key not in KEYS or not value:
            raise UserError(f"reproduce cannot change `{key}`. {suggest(key, KEYS)}")
        parsed[key] = clean(key, SWITCHES.get(value.lower(), value) if key == "task.protect" else value)
    tracking = parsed.get("tracking", "none")
    if tracking not in ("none", "mlflow"):
        raise UserError(f"tracking={tracking} does not exist. {suggest(tracking, ['none', 'mlflow'])}")
    return parsed


def refuse_unused(overrides: dict[str, Any], results: Results) -> None:
    """Refuse an override that would change none of the sweep's cells."""
    setups = [cell.setup for cell in results.cells]
    applicability.refuse(overrides, setups, applicability.REPRODUCE)
    for option in PLACE_OPTIONS:
        if f"model.{option}" in overrides and not any(setup.model.options.get(option) for setup in setups):
            raise UserError(f"This sweep has no model.{option}, so there is nothing to put that in the place of.")


def planned(cell: Cell, overrides: dict[str, Any]) -> Cell:
    """Return the cell as it was before measuring, with each `auto` replaced by the value that it had then."""
    resolved = {key: cell.axes[key] for key in MACHINE_AXES if key in cell.axes}
    skip = {"status": cell.status, "reason": cell.reason} if cell.status == "skipped" else {}
    setup = dataclasses.replace(cell.setup, **resolved)
    setup = kind_of(setup).for_reproduction(setup, overrides)
    return Cell.of(cell, setup=setup, **skip)


def adapt(results: Results, overrides: dict[str, Any], keys: tuple[str, ...], machines: dict[str, Machine]) -> Results:
    """Apply the overrides for `keys`, and refuse what this machine still cannot do."""
    cells, obstacles = [], []
    for cell in results.cells:
        for key in keys:
            # On a swept axis, the values that work here stay, or the cells would all become the same.
            if key in overrides and (key not in results.swept or _obstacle(cell.setup, key, machines)):
                cell = _changed(cell, key, overrides[key], key in results.swept)
            obstacles.append(_obstacle(cell.setup, key, machines))
        cells.append(cell)
    if listing := "".join(f"\n  {obstacle}" for obstacle in dict.fromkeys(obstacles) if obstacle):
        raise UserError(f"This machine cannot repeat the sweep as it was:{listing}")
    return dataclasses.replace(results, cells=cells)


def changed_files(original: Results, results: Results, given_back: dict[Path, Withheld]) -> list[str]:
    """Warnings about checkpoints, datasets and withheld files whose content is not the original's."""
    files = {cell.setup.model.options.get(key) for cell in results.cells for key in PLACE_OPTIONS} - {None}
    known = {*original.sources.data.values(), *original.sources.files.values()}
    unknown = (place for place in map(Path, map(str, files)) if data_digest(place) not in known)
    others = [Path(one.place) for file, one in given_back.items() if data_digest(file) != one.sha256]
    others += _changed_since_read(original)
    return [
        f"Warning: {place} is not the {'folder' if place.is_dir() else 'file'} that the original used."
        for place in dict.fromkeys([*unknown, *others])
    ]


def _changed_since_read(original: Results) -> list[Path]:
    """The files that its cells read and that are here with other content. Those that it stores come from there."""
    read = [item for cell in original.cells if cell.facts for item in cell.facts.files.items()]
    named = {PurePath(name).name for name in original.sources.files | original.sources.data}
    changed = (name for name, digest in read if Path(name).is_file() and quick_digest(Path(name)) != digest)
    return [Path(name) for name in changed if PurePath(name).name not in named]


def _obstacle(setup: Setup, key: str, machines: dict[str, Machine]) -> str | None:
    if key == "device":
        offered = machines[setup.python].devices
        if setup.device not in ("auto", "cuda" if "cuda:0" in offered else "auto", *offered):
            return f"it ran on {setup.device}, which is not here. Add device={next(iter(offered))}"
    elif key == "threads":
        if isinstance(setup.threads, int) and setup.threads > (cores := host.usable_cores()):
            return f"it used {setup.threads} threads, and there are {cores} cores here. Add threads={cores}"
    elif key == "allocator":
        if setup.allocator == "steady" and not machines[setup.python].has_glibc_malloc:
            return "it used allocator=steady, which needs glibc's malloc. Add allocator=system"
    elif key == "python":
        if setup.python != CURRENT_PYTHON and not shutil.which(setup.python):
            return f"there is no interpreter {setup.python}. Add python=PATH, or python={CURRENT_PYTHON}"
    elif (file := setup.model.options.get(key.removeprefix("model."))) and not _is_there(Path(file), key):
        return f"{file} is missing. Get a copy, and add {key}=PATH"
    return None


def _is_there(place: Path, key: str) -> bool:
    return place.is_file() or (key == "model.dataset" and place.is_dir())


def _changed(cell: Cell, key: str, value: Any, rename: bool) -> Cell:
    setup, option = cell.setup, key.removeprefix("model.")
    if option == key:
        setup = dataclasses.replace(setup, **{key: value})
    elif setup.model.options.get(option):
        model = dataclasses.replace(setup.model, options=setup.model.options | {option: value})
        setup = dataclasses.replace(setup, model=model)
    else:
        return cell
    suffix = f" (now {value})" if rename else ""
    axes = cell.axes | ({key: value} if key in cell.axes else {})
    return dataclasses.replace(cell, setup=setup, axes=axes, name=cell.name + suffix, way=cell.way + suffix)
