"""Environments, flattened for showing and comparing."""

from collections.abc import Iterable, Iterator
from typing import Any


def flatten(environment: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in environment.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list):  # libraries: by their file names
            yield prefix + key, ", ".join(str(item).rpartition("/")[2] for item in value) or "none"
        else:
            yield prefix + key, "none" if value is None else str(value)


def environment_values(environments: Iterable[dict[str, Any]]) -> dict[str, list[str]]:
    """Each key, with every distinct value that it has in these environments."""
    values: dict[str, dict[str, None]] = {}
    for environment in filter(None, environments):
        # A cell that was measured before this key existed had the system's allocator.
        for key, value in flatten(environment | {"allocator": environment.get("allocator", "system")}):
            values.setdefault(key, {})[value] = None
    return {key: list(found) for key, found in values.items()}
