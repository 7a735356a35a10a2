"""A cell's model, mode and task. Other code tests their properties, never their names."""

from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

# Model options that name a function, as `file.py:name` or `module:name`, and those that name a data file.
FUNCTION_OPTIONS = ("factory", "inputs", "targets", "loss", "metric")
FILE_OPTIONS = ("checkpoint", "path")


@dataclass(frozen=True)
class Part:
    name: str
    code: str  # a file under runner/worker/, or the user's `file.py:name`
    options: dict[str, Any] = field(default_factory=dict)  # its keyword arguments

    @property
    def built_in(self) -> bool:
        return self.code.isidentifier()


@dataclass(frozen=True)
class Model(Part):
    @property
    def is_program(self) -> bool:
        """True for a saved TorchScript or exported program, which has no Python code."""
        return self.code == "saved"

    @property
    def is_live(self) -> bool:
        """True for a module that was passed to `runner.sweep`."""
        return self.code == "live"

    @property
    def is_user_code(self) -> bool:
        return self.is_live or self.code == "custom"

    @property
    def title(self) -> str:
        if self.name in ("custom", "saved"):
            return PurePath(self.options.get("factory") or self.options["path"]).name
        return str(self.options.get("name") or self.name)


@dataclass(frozen=True)
class Mode(Part):
    torchscript: bool = False  # bailout_depth applies
    compiles: bool = False  # the first replicate fills a cache that the later ones use
    own_random_numbers: bool = True  # the same seed need not give eager's dropout masks
    lossy: bool = False  # a difference from eager is a deviation, not a fault

    @property
    def is_eager(self) -> bool:
        return self.code == EAGER.code

    @property
    def replaces_torchscript(self) -> bool:
        return self.built_in and not self.is_eager and not self.torchscript


EAGER = Mode("eager", "eager", own_random_numbers=False)


def split_reference(reference: str) -> tuple[str, str]:
    """`net.py:build` as (`net.py`, `build`)."""
    place, _, name = reference.rpartition(":")
    return place, name
