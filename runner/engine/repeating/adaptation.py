"""Fitting a stored sweep's cells to this machine. Nothing is changed unless the user says so."""

import contextlib
import dataclasses
import math
import shutil
from pathlib import Path
from typing import Any

import yaml

from runner.engine.new_sweep import SECONDS_FOR_A_TEMPLATE
from runner.machine import host
from runner.matrix.values import clean
from runner.records import applicability
from runner.records.axes import value_of
from runner.records.errors import UserError, suggest
from runner.records.machine import MACHINE_AXES, Machine
from runner.records.parts import PLACE_OPTIONS
from runner.records.results import Cell, Results
from runner.records.setup import CURRENT, LOCAL, ORIGINAL, Effort, Setup
from runner.records.workloads import kind_of
from runner.shipped import CONF
from runner.storage.restoring import not_the_original
from runner.storage.sources import data_digest

PLACE_KEYS = tuple(f"model.{option}" for option in PLACE_OPTIONS)
TEXT_KEYS = (*PLACE_KEYS, "python", "machine", "measure", "tracking", "tracking.uri", "tracking.experiment")
EFFORT_KEYS = tuple(f"measure.{name}" for name in Effort.__dataclass_fields__)
KEYS = [*(key for key in applicability.keys_of(applicability.REPRODUCE) if key != "measure.*"), *EFFORT_KEYS]


def parse(overrides: list[str]) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for key, _, value in (override.partition("=") for override in overrides):
        if key not in KEYS or not value:
            raise UserError(f"reproduce cannot change `{key}`. {suggest(key, KEYS)}")
        if key == "environment":
            parsed[key] = list(dict.fromkeys(clean(key, word.strip()) for word in value.split(",")))
        else:
            parsed[key] = clean(key, value if key in TEXT_KEYS else _typed(key, value))
    for key in parsed.keys() & {"tracking", "measure"}:
        names = sorted(file.stem for file in (CONF / key).glob("*.yaml"))
        if parsed[key] not in names:
            raise UserError(f"{key}={parsed[key]} does not exist. {suggest(parsed[key], names)}")
    return parsed


def _typed(key: str, text: str) -> Any:
    """A number or a switch, for the keys that take one."""
    if key in ("task.protect", "measure.allow_nonfinite", "measure.overtime", "measure.side_by_side"):
        if text.lower() not in ("true", "false"):
            raise UserError(f"{key}={text} is not valid: it takes true or false.")
        return text.lower() == "true"
    with contextlib.suppress(ValueError):
        return int(text) if text.isdecimal() else float(text)
    return text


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
    limit = dataclasses.replace(cell.setup.limit, time_s=overrides.get("limit.time_s"))
    here = {"host": LOCAL, "machine": overrides.get("machine", ""), "environment": CURRENT, "lock": ""}
    setup = dataclasses.replace(
        cell.setup, **resolved, **here, limit=limit, measure=_effort(cell.setup.measure, overrides)
    )
    setup = kind_of(setup).for_reproduction(setup, overrides)
    axes = cell.axes | {"host": LOCAL, "environment": CURRENT}
    return Cell.of(cell, setup=setup, axes=axes, original=cell.answers, **skip)


def _effort(effort: Effort, overrides: dict[str, Any]) -> Effort:
    """`measure=` replaces how hard it was measured. What the model needs, such as a long timeout, stays."""
    if name := overrides.get("measure"):
        files = {file.stem: yaml.safe_load(file.read_bytes()) or {} for file in (CONF / "measure").glob("*.yaml")}
        defaults = {key: getattr(Effort, key) for values in files.values() for key in values}
        effort = dataclasses.replace(effort, **defaults | files[name])
    typed = {key.removeprefix("measure."): overrides[key] for key in EFFORT_KEYS if key in overrides}
    if "min_sets" in typed:
        typed.setdefault("max_sets", max(effort.max_sets, typed["min_sets"]))
    if "limit.time_s" in overrides and not name:
        affordable = math.ceil(overrides["limit.time_s"] / SECONDS_FOR_A_TEMPLATE)
        typed.setdefault("templates", min(effort.templates, affordable))
    return dataclasses.replace(effort, **typed)


def with_places(results: Results, overrides: dict[str, Any]) -> tuple[Results, list[str]]:
    """Put the user's own checkpoint, saved model or dataset in. Also returns warnings, if those are other ones."""
    sources, warnings = results.sources, []
    known = {*sources.data.values(), *sources.files.values()}
    for key in (key for key in PLACE_KEYS if key in overrides):
        place, digest = Path(overrides[key]), data_digest(Path(overrides[key]))
        if digest not in known:
            warnings.append(not_the_original(place))
        old = {value_of(cell.setup, key) for cell in results.cells}
        # On a swept axis, the files that are here stay, or the cells would all become the same.
        old = {path for path in old if path and not (key in results.swept and Path(path).exists())}
        cells = [
            _changed(c, key, str(place), key in results.swept) if value_of(c.setup, key) in old else c
            for c in results.cells
        ]
        sources = dataclasses.replace(
            sources,
            data={path: before for path, before in sources.data.items() if path not in old} | {str(place): digest},
            read=[one for one in sources.read if one.path not in {*old, str(place)}],
        )
        results = dataclasses.replace(results, cells=cells, sources=sources)
    return results, warnings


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


def _obstacle(setup: Setup, key: str, machines: dict[str, Machine]) -> str | None:
    if key == "device":
        offered = machines[setup.interpreter].devices
        if setup.device not in ("auto", "cuda" if "cuda:0" in offered else "auto", *offered):
            return f"it ran on {setup.device}, which is not here. Add device={next(iter(offered))}"
    elif key == "threads":
        if isinstance(setup.threads, int) and setup.threads > (cores := host.usable_cores()):
            return f"it used {setup.threads} threads, and there are {cores} cores here. Add threads={cores}"
    elif key == "allocator":
        if setup.allocator == "steady" and not machines[setup.interpreter].has_glibc_malloc:
            return "it used allocator=steady, which needs glibc's malloc. Add allocator=system"
    elif key == "python" and setup.python != CURRENT and not setup.lock and not shutil.which(setup.python):
        fixes = f"Add python=PATH, python={CURRENT} or environment={ORIGINAL}"
        return f"there is no interpreter {setup.python}. {fixes}"
    return None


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
