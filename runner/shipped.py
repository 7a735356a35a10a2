"""The config files that come with the package."""

import functools
from pathlib import Path
from typing import Any

import yaml

from runner.records.parts import Traits

PACKAGE = Path(__file__).resolve().parent
# A wheel holds conf/ and sweeps/ inside the package; a checkout has them beside it.
_ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent

CONF = _ROOT / "conf"
SWEEPS = _ROOT / "sweeps"


@functools.cache
def mode_traits() -> dict[str, Traits]:
    return {code: Traits(**_without_misfits(traits)) for code, traits in _traits_in_files().items()}


def mode_misfits() -> list[dict[str, Any]]:
    """The versions of their libraries that the modes' files warn of. They are no part of a cell's settings."""
    return [misfit for traits in _traits_in_files().values() for misfit in traits.get("misfits", ())]


def searched_modes(generates: bool = False) -> dict[str, Traits]:
    """The modes that `best` tries, in its order."""
    searched = [(name, traits) for name, traits in mode_traits().items() if traits.search_order is not None]
    searched = [(name, traits) for name, traits in searched if generates or not traits.own_loop]
    return dict(sorted(searched, key=lambda mode: mode[1].search_order or 0))


@functools.cache
def _traits_in_files() -> dict[str, dict[str, Any]]:
    files = (yaml.safe_load(path.read_bytes()) for path in sorted(CONF.glob("mode/*.yaml")))
    return {file["prepare"]: file["traits"] for file in files if "traits" in file and ":" not in file["prepare"]}


def _without_misfits(traits: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in traits.items() if name != "misfits"}
