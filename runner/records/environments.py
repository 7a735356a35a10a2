"""Environments, flattened for showing and comparing."""

from collections.abc import Iterable, Iterator
from typing import Any

from runner.records.results import Cell


def flatten(environment: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in environment.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list):  # libraries: by their file names
            yield prefix + key, ", ".join(str(item).rpartition("/")[2] for item in value) or "none"
        else:
            yield prefix + key, "none" if value is None else str(value)


def environment_values(cells: Iterable[Cell]) -> dict[str, list[str]]:
    """Each key, with every value that it has among these cells."""
    values: dict[str, dict[str, None]] = {}
    for cell in cells:
        for key, value in flatten(_completed(cell.environment)):
            values.setdefault(key, {})[value] = None
    return {key: list(found) for key, found in values.items()}


def _completed(environment: dict[str, Any]) -> dict[str, Any]:
    """A cell that was measured before this key existed had the system's allocator."""
    return environment and environment | {"allocator": environment.get("allocator", "system")}
