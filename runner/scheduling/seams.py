"""What the scheduler needs from the world. Tests script these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from runner.records.results import Cell
from runner.records.samples import CellSamples, HeatCost
from runner.records.setup import Effort


class Replica(Protocol):
    def ask(self, do: str, **arguments: Any) -> Any: ...
    def close(self) -> object: ...


class Site(Protocol):
    """Where a group's replicates run."""

    on_accelerator: bool

    def start(self, cell: Cell, template: int, cold: bool) -> tuple[Replica, dict[str, Any]]:
        """A replicate that has built its model, and its answer to `start`. `cold` empties the cell's caches first."""

    def recording_file(self, cell: Cell) -> str: ...
    def has_room(self, for_mb: float) -> bool: ...
    def share_a_core(self, replicas: list[Any]) -> None: ...
    def now_s(self) -> float: ...


@dataclass(frozen=True)
class Judge:
    """The statistics that decide how a group's time is spent."""

    settled_at: Callable[[list[float]], int | None]
    assess: Callable[[dict[str, CellSamples], float], tuple[bool, float]]
    best_rounds: Callable[[HeatCost, float, float | None, Effort], int]
