"""What the controller needs to know of a kind of workload. Each is a package in `runner.workloads`, found by name."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from runner.records.errors import CellError
from runner.records.results import Cell
from runner.records.samples import HandedOver, RecipeInputs
from runner.records.setup import Setup


@dataclass(frozen=True)
class RecipeText:
    usage: str  # the docstring of `best.py`
    source: str  # its code, which is what the replicates have run
    outline: str  # the expression in it that lists the mode and the settings


@dataclass(frozen=True)
class NamedFiles:
    """The files that a workload's own arguments name."""

    configs: set[Path] = field(default_factory=set)  # to be stored with the sweep
    outside_configs: set[Path] = field(default_factory=set)  # named by absolute paths, and so not stored
    credentials: dict[Path, str] = field(default_factory=dict)  # each with its path as it was typed


class Sandbox(Protocol):
    """What keeps one replicate from changing the user's files."""

    needs_an_interpreter: bool  # its variables must be set before torch is imported, so a fork will not do

    def variables_for_a_process(self) -> dict[str, str]:
        """The environment by which one more process enters. Each must call `release` when it has ended."""

    def release(self) -> None: ...

    def explain(self, refusal: CellError) -> CellError:
        """Return a refused write's error with its fix. Raises MadeRoomError if another sandbox may take the write."""


class Sandboxes(Protocol):
    discarded: dict[str, list[str]]  # by cell id, the paths whose changes were thrown away

    def open(self, setup: Setup, copies: Mapping[str, str], writable: list[Path], name: str) -> Sandbox: ...


class Kind(ABC):
    """A method that a kind does not define leaves things as they are."""

    # A whole program has its process to itself: the main thread, the environment, and the loop that its ranks run.
    is_whole_program = False

    @abstractmethod
    def describe_work(self, setup: Setup) -> tuple[str, bool]:
        """The word for the work in a group's title, and whether `batch_size` reaches it."""

    @abstractmethod
    def recipe(self, setup: Setup, inputs: RecipeInputs) -> RecipeText: ...

    def duties(self, cell: Cell) -> Iterable[str]:
        """What the user's own code must do to match the measurement, since the recipe cannot do it."""
        return ()

    def checked(self, setup: Setup, typed: frozenset[str]) -> Setup:
        """Refuse mistakes in the kind's own options, and return the setup with those cleaned and without secrets."""
        return setup

    def named_files(self, setup: Setup) -> NamedFiles:
        return NamedFiles()

    def opening(self, setup: Setup, is_local: bool) -> str | None:
        """What to say before anything runs. Raises UserError if this machine must not run the workload."""
        return None

    def sandboxes(self, folder: Path, say: Callable[[str], None]) -> Sandboxes | None:
        return None

    def for_reproduction(self, setup: Setup, overrides: dict[str, Any]) -> Setup:
        """Fit a stored setup to the user who repeats it."""
        return setup

    def on_trial(self, setup: Setup, recipe_file: Path) -> Setup:
        """The setup with which `best` tries what it hands over."""
        return setup

    def scope(self, cells: list[Cell]) -> str:
        """The opening of an answer that holds only for a part of the work."""
        return ""

    def notes(self, cells: list[Cell]) -> list[str]:
        """What was found out about the work, to be read beside its figures."""
        return []

    def closing_notes(self, cells: list[Cell]) -> list[str]:
        return []

    def instructions(self, winner: Cell, folder: HandedOver) -> list[tuple[str, str]]:
        """How to use what `best` has handed over, as (kind, text) lines, if that takes more than `load()`."""
        return []


def kind_of(setup: Setup) -> Kind:
    return importlib.import_module(f"runner.workloads.{setup.model.workload}.kind").KIND


def worker_module(setup: Setup) -> str:
    """The module whose `WORKLOAD` runs the setup in a replicate."""
    return f"runner.workloads.{setup.model.workload}.worker.workload"
