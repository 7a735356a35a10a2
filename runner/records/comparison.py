"""The result of comparing two sweeps."""

from dataclasses import dataclass

from runner.records.results import Distance, Speedup

HOLDS, DOES_NOT_HOLD, INCONCLUSIVE = "holds", "does not hold", "cannot be told"  # as promised in JSON


@dataclass(frozen=True)
class Difference:
    """A setting, or a key of the environment, whose value differs between the two sweeps."""

    key: str
    a: str
    b: str
    matters: bool  # whether it is known to change speed


@dataclass(frozen=True)
class Match:
    """A cell of A, and the cell of B that runs the same way."""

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
    b_id: str
    differences: list[Difference]  # between their settings
    outputs: Distance | None = None  # of B's from A's


@dataclass(frozen=True)
class Side:
    """What one of the two sweeps measured."""

    started: str
    models: list[str]
    baselines: list[str]
    commit: str | None
    dirty: bool
    arguments: list[str]
    machine: str = ""


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    settings: list[Difference]
    environment: list[Difference]
    cells: list[Match]
    only_in_a: list[str]
    only_in_b: list[str]
    choice: list[str]  # if cells have several counterparts, the KEY=VALUE that pick one
    sides: list[Side]
    changed_files: list[str]  # of the user's code and checkpoints
    revisions: list[str]  # the `revision` values that would measure both versions in one sweep, if git has both
    rebased: bool = False  # B's speedups were worked out again, against A's baseline
