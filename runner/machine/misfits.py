"""Versions of the libraries that do not work with some torch, or lack something, and what to install in their place."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from runner import system
from runner.records.setup import Setup
from runner.shipped import mode_misfits


@dataclass(frozen=True)
class Misfit:
    """A problem with a package's versions from `least` and `below` another, under such versions of torch."""

    package: str
    problem: str
    install: str
    least: str = ""
    below: str = ""
    torch_least: str = ""
    torch_below: str = ""
    quantize: str | None = None  # the only value that it concerns


BROKEN = "cannot be imported with this torch, which breaks transformers too"
BESIDES_THE_MODES = (
    Misfit("torchao", BROKEN, "torchao<0.17", least="0.17", torch_below="2.7"),
    Misfit("torchao", BROKEN, "torchao<0.18", least="0.18", torch_least="2.7", torch_below="2.10"),
    Misfit("transformers", "is too old for task=generate", "transformers>=4.57", below="4.57"),
)


def misfits(packages: Mapping[str, str], setup: Setup | None = None) -> list[str]:
    """Describe each installed package that has a known problem. With a setup, only the problems that can affect it."""
    installed = {name.lower().replace("_", "-"): version for name, version in packages.items()}
    found = []
    for one in (*BESIDES_THE_MODES, *(Misfit(**fields) for fields in mode_misfits())):
        has_the_package = _is_within(installed.get(one.package), one.least, one.below)
        has_the_torch = _is_within(installed.get("torch"), one.torch_least, one.torch_below)
        if has_the_package and has_the_torch and (setup is None or _concerns(one, setup)):
            found.append(
                f"{one.package} {installed[one.package]} {one.problem}: pip install {system.quoted(one.install)}"
            )
    return found


def _concerns(misfit: Misfit, setup: Setup) -> bool:
    if misfit.package == "torchao":
        return setup.quantizes_by_torchao or setup.model.code == "hf" or setup.model.is_user_code
    if misfit.package == "transformers":
        return setup.task.code == "generate"
    is_of_the_mode = misfit.package.removesuffix("-gpu") in setup.mode.traits.packages
    return is_of_the_mode and misfit.quantize in (None, setup.quantize)


def _is_within(version: str | None, least: str, below: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)[:3]]

    return (
        version is not None and numbers(least) <= numbers(version) and (not below or numbers(version) < numbers(below))
    )
