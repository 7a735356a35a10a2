"""Environments, flattened for showing and comparing."""

from collections.abc import Iterable, Iterator
from typing import Any

from runner.records.settings import flattened, values_by_key


def without_packages(environment: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in environment.items() if key != "packages"}


def flatten(environment: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """All but the packages, which are compared by their locks."""
    for key, value in flattened(without_packages(environment)).items():
        if isinstance(value, list):  # libraries: by their file names
            yield key, ", ".join(str(item).rpartition("/")[2] for item in value) or "none"
        else:
            yield key, "none" if value is None else str(value)


def environment_values(environments: Iterable[dict[str, Any]]) -> dict[str, list[str]]:
    """Each key, with every distinct value that it has in these environments."""
    # A cell that was measured before this key existed had the system's allocator.
    whole = (one | {"allocator": one.get("allocator", "system")} for one in environments if one)
    return values_by_key(dict(flatten(one)) for one in whole)
