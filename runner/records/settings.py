"""A sweep's settings as text, by the keys that a user types."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from runner.records import shell
from runner.records.axes import PARTS, PATH_KEYS, spelled, value_of
from runner.records.codec import plain
from runner.records.grouping import grouped
from runner.records.setup import AXES, Setup

NO_PART_OF_THE_WORK = ("model.folder", "task.protect")


def what_runs(setup: Setup) -> dict[str, str]:
    """The settings that decide what a cell runs. A file is given by its name, since its folder differs by machine."""
    found = {key: value_of(setup, key) for key, axis in AXES.items() if axis.applies(setup)} | {"seed": setup.seed}
    found |= flattened(setup.packages, "packages.")
    for part in PARTS:
        found |= flattened(getattr(setup, part).options, f"{part}.")
    given = (
        (key, spelled(value)) for key, value in found.items() if value is not None and key not in NO_PART_OF_THE_WORK
    )
    return {key: PurePath(text).name if key in PATH_KEYS else text for key, text in given}


def wherever_it_runs(settings: dict[str, str]) -> dict[str, str]:
    """The settings without those that say only on which machine, and in whose environment."""
    return {key: value for key, value in settings.items() if key not in ("host", "environment")}


def of_cell(setup: Setup) -> dict[str, str]:
    """Return the settings of `what_runs`, plus those for how the cell is measured and judged."""
    method = flattened({"measure": plain(setup.measure), "limit": plain(setup.limit), "goal": setup.goal})
    return what_runs(setup) | {key: spelled(value) for key, value in method.items() if value is not None}


def typed(arguments: list[str]) -> dict[str, str]:
    """The settings on a command line."""
    return {
        key.lstrip("+"): value
        for key, _, value in (text.partition("=") for text in shell.split_at_dashes(arguments)[0])
        if value
    }


def values_by_key(cells: Iterable[dict[str, str]]) -> dict[str, list[str]]:
    """Each value that a setting has in any of the cells."""
    return grouped(dict.fromkeys(item for settings in cells for item in settings.items()))


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
