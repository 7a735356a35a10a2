"""Commands that a user can paste."""

import json
import re
from typing import Any

from runner.records import shell
from runner.records.axes import applies
from runner.records.results import MACHINE_BUSY, Cell, Group, Results

CAREFUL_TEMPLATES = 8


def repeat(results: Results) -> str:
    """Return the command that repeats the sweep. It is for a colleague, so it omits this machine's interpreter."""
    return " ".join(["python -m runner", *map(shell.quoted, edited(results.arguments))])


def settle(results: Results, group: Group, cells: list[Cell]) -> str | None:
    """Return the sweep's command, narrowed to a group's inconclusive cells and given more time."""
    open_cells = [cell for cell in cells if cell.verdict == "inconclusive" and cell.outcome != MACHINE_BUSY]
    if not open_cells or open_cells[0].stopped == "interrupted" or results.arguments[:1] != ["-m"]:
        return None
    kept = [cell for cell in cells if cell.id == group.baseline] + open_cells
    overrides = {}
    effort = kept[0].setup.measure
    if open_cells[0].stopped == "precise":  # more time would stop at the same place: the difference is near the margin
        overrides["measure.margin"] = f"{effort.margin / 2:g}"
    if effort.templates >= CAREFUL_TEMPLATES or "measure" in results.swept:
        overrides |= {"measure.budget_s": f"{4 * effort.budget_s:g}", "measure.max_sets": str(4 * effort.max_sets)}
    else:
        limits = ("templates", "min_sets", "max_sets", "budget_s", "set_ms")
        overrides |= {"measure": "careful"} | {f"measure.{limit}": "" for limit in limits}
    return narrowed(results, kept, overrides | {"limit.time_s": ""})


def narrowed(results: Results, kept: list[Cell], more: dict[str, str]) -> str:
    """Return the sweep's command with only the kept cells' values, and then `more`. An empty value drops its key.

    If no command line would repeat the sweep, only the overrides are given.
    """
    if results.arguments[:1] != ["-m"]:
        return " ".join(shell.quoted(f"{key}={value}") for key, value in more.items() if value)
    overrides = {}
    for key in results.swept:
        asked = (c.setup.threads if key == "threads" else c.axes[key] for c in kept if applies(c.setup, key))
        overrides[key] = ",".join(dict.fromkeys(map(_spelled, asked)))
    overrides |= more
    own, rest = shell.split_at_dashes(results.arguments)

    def stays(argument: str) -> bool:
        key, equals, _ = argument.lstrip("+").partition("=")
        if any(applies(cell.setup, f"task.{key}") for cell in kept) and key.startswith("args."):
            key = f"task.{key}"
        is_unused = equals and "_target_" not in key and not any(applies(cell.setup, key) for cell in kept)
        return key not in (*overrides, "hydra.sweep.dir") and not is_unused

    added = (f"{key}={value}" for key, value in overrides.items() if value)
    return _command([*filter(stays, own), *added, *rest])


def in_turns(arguments: list[str], key: str, values: list[str]) -> str | None:
    """A sweep's command, with two versions that take turns under a gate. None if it was no plain sweep."""
    if arguments[:1] != ["-m"]:
        return None
    return _command(edited(arguments, (key, "gate"), (f"{key}={','.join(map(_short, values))}", "gate=true")))


def with_more(arguments: list[str], override: str) -> str:
    return _command(edited(arguments, (override.partition("=")[0],), (override,)))


def bisect(arguments: list[str], good: str, bad: str) -> str:
    return _command(
        ["bisect", _short(good), _short(bad), *edited(arguments[1:], ("revision", "gate", "hydra/launcher"))]
    )


def edited(arguments: list[str], without: tuple[str, ...] = (), more: tuple[str, ...] = ()) -> list[str]:
    """Drop the keys in `without` and add `more`, before what follows `--`.

    The folder is always dropped, since a sweep would refuse to overwrite it.
    """
    own, rest = shell.split_at_dashes(arguments)
    return [*(one for one in own if one.partition("=")[0] not in (*without, "hydra.sweep.dir")), *more, *rest]


def _short(revision: str) -> str:
    return revision[:10] if re.fullmatch(r"[0-9a-f]{40,}", revision) else revision


def _spelled(value: Any) -> str:
    if not isinstance(value, str):
        return json.dumps(value, separators=(",", ":"))
    return value if re.fullmatch(r"[\w./:~-]+", value) else "'{}'".format(value.replace("'", "\\'"))


def _command(arguments: list[str]) -> str:
    return shell.command(*arguments)
