"""What a benchmark is made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Figure:
    name: str
    measured: str
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Row:
    trial: Callable[[int], list[dict[str, Any]]]  # given the trial's number
    summarize: Callable[[list[dict[str, Any]]], Iterable[Figure]]
    trials: int = 20
    short_trials: int = 3
