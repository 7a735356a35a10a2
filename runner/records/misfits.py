"""Versions of the libraries that do not work with some torch, or lack something, and what to install in their place."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from runner.records.setup import Setup


@dataclass(frozen=True)
class Misfit:
    package: str
    versions: tuple[str, str]  # from the first, and below the second; empty for no bound
    torch: tuple[str, str]
    problem: str
    install: str
    concerns: Callable[[Setup], bool]


def _imports_torchao(setup: Setup) -> bool:
    return setup.quantizes_by_torchao or setup.model.code == "hf" or setup.model.is_user_code


def _exports(setup: Setup) -> bool:
    return "onnxscript" in setup.mode.traits.packages


ANY = "", ""
BROKEN = "cannot be imported with this torch, which breaks transformers too"
MISFITS = (
    Misfit("torchao", ("0.17", ""), ("", "2.7"), BROKEN, "'torchao<0.17'", _imports_torchao),
    Misfit("torchao", ("0.18", ""), ("2.7", "2.10"), BROKEN, "'torchao<0.18'", _imports_torchao),
    Misfit("onnxscript", ("", "0.6.2"), ANY, "fails to export most models", "'onnxscript>=0.6.2'", _exports),
    Misfit("onnxscript", ANY, ("", "2.7"), "cannot export BatchNorm with this torch", "'torch>=2.9'", _exports),
    Misfit(
        "onnxruntime",
        ("", "1.24"),
        ANY,
        "has no quantize=int8_weights",
        "'onnxruntime>=1.24'",
        lambda setup: setup.mode.code == "onnx" and setup.quantize == "int8_weights",
    ),
    Misfit(
        "onnxruntime-gpu",
        ("", "1.25"),
        ANY,
        "cannot take tensors on a GPU",
        "'onnxruntime-gpu>=1.25'",
        lambda setup: setup.mode.code == "onnx",
    ),
    Misfit(
        "transformers",
        ("", "4.57"),
        ANY,
        "is too old for task=generate",
        "'transformers>=4.57'",
        lambda setup: setup.task.code == "generate",
    ),
)


def misfits(packages: Mapping[str, str], setup: Setup | None = None) -> list[str]:
    """Describe each installed package that has a known problem. With a setup, only the problems that can affect it."""
    installed = {name.lower().replace("_", "-"): version for name, version in packages.items()}
    return [
        f"{one.package} {installed[one.package]} {one.problem}: pip install {one.install}"
        for one in MISFITS
        if _is_within(installed.get(one.package), *one.versions) and _is_within(installed.get("torch"), *one.torch)
        if setup is None or one.concerns(setup)
    ]


def _is_within(version: str | None, least: str, below: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)[:3]]

    return (
        version is not None and numbers(least) <= numbers(version) and (not below or numbers(version) < numbers(below))
    )
