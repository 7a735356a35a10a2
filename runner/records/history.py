"""Cells over the sweeps in an MLflow store."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class LoggedCell:
    """A cell's MLflow run, with the fields that come from its sweep's run."""

    sweep_id: str
    started: str
    cell_id: str
    name: str
    status: str
    params: dict[str, str]
    median_ms: float | None
    mean_ms: float | None  # the first release logged none
    speedup: float | None
    commit: str | None
    dirty: bool
    arguments: list[str]
    reason: str = ""
    origin: str = ""  # of the user's model; earlier releases logged none
    in_search: bool = False  # of `best` or `bisect`
    in_gate: bool = False


@dataclass(frozen=True)
class Point:
    sweep_id: str
    started: str
    step_ms: float
    speedup: float | None
    commit: str | None
    level_ms: float  # the level between the changes before and after this point


@dataclass(frozen=True)
class Change:
    """A change of level in a series. It is only a suspicion, since sweeps on different days did not take turns."""

    sweep_id: str  # the first sweep after the change
    started: str
    before_ms: float
    after_ms: float
    what_changed: list[str]
    commits: list[str] = field(default_factory=list)  # before and after, if the model's repository moved
    torch_versions: list[str] = field(default_factory=list)  # before and after, if they differ
    arguments: list[str] = field(default_factory=list)  # of that sweep


@dataclass(frozen=True)
class Series:
    cell_id: str
    name: str
    work: str
    machine: str
    points: list[Point]
    changes: list[Change]
    latest_is_unusual: bool  # the latest sweeps lie off the level, but are too few to tell a change from chance
    latest_status: str
    unusual_sweeps: int = 0  # how many of the latest sweeps lie off the level


@dataclass(frozen=True)
class Failure:
    """A cell that was not ok in its latest sweeps."""

    cell_id: str
    name: str
    work: str
    status: str
    reason: str
    sweeps: int  # in a row
    started: str  # when the first failing sweep started
    commit: str | None  # of the first failing sweep
    last_good_commit: str | None


@dataclass(frozen=True)
class History:
    series: list[Series]
    failures: list[Failure] = field(default_factory=list)
