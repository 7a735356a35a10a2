"""The result of comparing two sweeps."""

from dataclasses import dataclass

from runner.records.results import Speedup

HOLDS, DOES_NOT_HOLD, INCONCLUSIVE = "holds", "does not hold", "cannot be told"  # as promised in JSON


@dataclass(frozen=True)
class EnvironmentDifference:
    key: str
    a: str
    b: str
    matters: bool  # whether it is known to change speed


@dataclass(frozen=True)
class Match:
    """A cell that both sweeps have."""

    id: str
    name: str
    a_status: str
    b_status: str
    a_step_ms: float | None
    b_step_ms: float | None
    a_speedup: Speedup | None
    b_speedup: Speedup | None
    conclusion: str | None  # None where there is nothing to conclude, as for the baseline
    why: str | None
    weights: str | None  # same | rounding | different
    inputs: str | None


@dataclass(frozen=True)
class Side:
    """What one of the two sweeps measured."""

    started: str
    models: list[str]
    baselines: list[str]
    commit: str | None
    dirty: bool
    arguments: list[str]


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    environment: list[EnvironmentDifference]
    cells: list[Match]
    only_in_a: list[str]
    only_in_b: list[str]
    sides: list[Side]
    changed_files: list[str]  # of the user's code and checkpoints
    revisions: list[str]  # that would measure the two versions in turns, if git has both
