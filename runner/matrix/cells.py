"""Turning drafts into cells: dropping duplicates, forming groups, and giving ids and names."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from runner.matrix.drafts import Draft
from runner.records import codec
from runner.records.axes import (
    PARTS,
    PATH_KEYS,
    WAY_AXES,
    WORK_AXES,
    applies,
    in_a_name,
    is_way,
    value_of,
)
from runner.records.grouping import grouped
from runner.records.locks import by_canonical_name
from runner.records.machine import Machine
from runner.records.results import Cell, Group
from runner.records.setup import AXES, CURRENT, STORED, Setup

PATH_AXES = ("python", *PATH_KEYS)


def plan(drafts: list[Draft], versus: list[str], machines: Mapping[str, Machine]) -> tuple[list[Group], list[Cell]]:
    """Turn the drafts into groups and cells, without duplicates.

    `machines` resolves `auto` for each interpreter. It is empty when the cells will run elsewhere.
    """
    unique: dict[str, tuple[Draft, dict[str, Any]]] = {}
    named_threads = {draft.setup.threads for draft in drafts}
    for draft in drafts:
        axes = axes_of(draft, machines.get(draft.setup.interpreter))
        if draft.setup.threads == "auto" and draft.setup.runs_own_code and axes["threads"] in named_threads:
            axes["threads"] = "auto"  # the user's code may choose another count, so this is no duplicate
        unique.setdefault(codec.dumps(axes), (draft, axes))
    swept = list(drafts[0].swept)
    work = [key for key in dict.fromkeys([*WORK_AXES, *swept]) if key not in versus and not is_way(key)]
    members = grouped((codec.dumps([axes[key] for key in work]), (draft, axes)) for draft, axes in unique.values())

    def shown(member: tuple[Draft, dict[str, Any]]) -> dict[str, Any]:
        return _shown(*member, machines.get(member[0].setup.interpreter))

    labels = _labels([*map(shown, unique.values())])
    group_ids, cell_ids, names = _Numbering("-"), _Numbering("-"), _Numbering(" #")
    groups: list[Group] = []
    cells: list[Cell] = []
    for group in members.values():
        group_id = group_ids.unique(_digest(_identity(group[0][0]), keep=("model", "task", "seed", *work)))
        ways = _labels([*map(shown, group)])
        way_names = _Numbering(" #")
        first = len(cells)
        for draft, axes in group:
            cell = Cell(
                id=cell_ids.unique(_digest(_identity(draft))),
                group=group_id,
                name=names.unique(_name(shown((draft, axes)), labels) or axes["mode"]),
                way=way_names.unique(_name(shown((draft, axes)), ways) or axes["mode"]),
                axes=axes,
                setup=draft.to_run or draft.setup,
            )
            if draft.skip_reason:
                cell = dataclasses.replace(cell, status="skipped", reason=draft.skip_reason)
            cells.append(cell)
        groups.append(Group(group_id, asked_baseline=cells[first].id))
    return groups, cells


def axes_of(draft: Draft, machine: Machine | None) -> dict[str, Any]:
    setup, options = draft.setup, draft.setup.model.options
    axes = {key: value_of(setup, key) for key in (*WORK_AXES, *WAY_AXES)}
    axes |= {f"model.{key}": options[key] for key in ("name", "factory", "function", "path") if key in options}
    axes = axes | draft.swept | {"mode.reload": bool(axes["mode.reload"])}
    if machine:
        axes |= codec.plain(machine.resolve(setup))
    return axes


def _identity(draft: Draft) -> dict[str, Any]:
    """What a cell's id hashes: its settings, without folders. Defaults are omitted, so a new key changes no id."""
    setup = draft.setup
    defaults = {key: axis.default if axis.applies(setup) else STORED[key] for key, axis in AXES.items()}
    defaults |= {"seed": STORED["seed"], "bailout_depth": None}  # the first release had `default` in its ids
    identity = {key: value for key, default in defaults.items() if (value := value_of(setup, key)) != default}
    identity |= {f"packages.{name}": version for name, version in setup.packages.items() if version != CURRENT}
    for part in PARTS:
        identity |= {f"{part}.{k}": v for k, v in getattr(setup, part).options.items() if v not in (None, {})}
    return {k: PurePath(v).name if k in PATH_AXES else v for k, v in identity.items() if k not in draft.not_in_id}


def _digest(identity: dict[str, Any], keep: tuple[str, ...] | None = None) -> str:
    kept = {key: value for key, value in identity.items() if keep is None or key.partition(".")[0] in keep}
    return hashlib.sha256(json.dumps(kept, sort_keys=True).encode()).hexdigest()[:12]


def _shown(draft: Draft, axes: dict[str, Any], machine: Machine | None) -> dict[str, Any]:
    """The swept values that apply to the cell, as its name has them."""
    values = {key: axes[key] for key in draft.swept if applies(draft.setup, key)}
    if "python" in values:  # every environment's program has the same name
        values["python"] = re.sub(r"(?<=.)[/\\](bin|Scripts)[/\\]python(\.exe)?$", "", values["python"])
    for key in (key for key in values if key == "torch" or key.startswith("packages.")):
        values[key] = _version(key.removeprefix("packages."), values[key], draft.setup, machine)
    return values


def _version(package: str, asked: str, setup: Setup, machine: Machine | None) -> str:
    """The version that `current` or `2.10` stands for, where that is known."""
    found = by_canonical_name(machine.packages).get(package, asked) if machine else asked
    if not machine and asked == setup.python == CURRENT:  # a host gets the versions that are here
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found = importlib.metadata.version(package)
    return found if "+" in asked else found.partition("+")[0]


def _labels(all_axes: list[dict[str, Any]]) -> dict[str, dict[str, str]]:
    """For each swept key that varies among these cells, the text that each of its values adds to a name."""
    labels = {}
    for key in dict.fromkeys(key for axes in all_axes for key in axes):
        values = {str(axes[key]): axes[key] for axes in all_axes if key in axes}
        if len(values) > 1:
            texts = _without_common_folders(list(values)) if key in PATH_AXES else values.values()
            labels[key] = {value: in_a_name(key, text) for value, text in zip(values, texts, strict=True)}
    return labels


def _without_common_folders(paths: list[str]) -> list[str]:
    """The shortest suffixes of the paths that are still distinct."""
    parts = [PurePath(path).parts for path in paths]
    for length in range(1, max(map(len, parts))):
        endings = ["/".join(path[-length:]) for path in parts]
        if len(set(endings)) == len(paths):
            return endings
    return paths


def _name(values: dict[str, Any], labels: dict[str, dict[str, str]]) -> str:
    return " ".join(filter(None, (labels[key][str(value)] for key, value in values.items() if key in labels)))


class _Numbering:
    def __init__(self, separator: str) -> None:
        self._separator = separator
        self._seen: Counter[str] = Counter()

    def unique(self, text: str) -> str:
        self._seen[text] += 1
        return text if self._seen[text] == 1 else self.unique(f"{text}{self._separator}{self._seen[text]}")
