"""What is known of a cell that is several processes."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Place:
    """One process's place among those of its replicate."""

    number: int
    port: int | None = None  # of the store at which ranks meet


@dataclass(frozen=True)
class GradientCheck:
    """The ranks' gradients after one step, against those of one process."""

    rows: int  # of all ranks
    error: float  # against the mean over their batches, taken one by one
    whole_error: float | None  # against all rows at once
    why_not: str | None = None  # why `whole_error` is beyond rounding, or unknown


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Scaling:
    efficiency: Interval | None = None  # its throughput over that of one rank times the ranks
    against: str | None = None  # the name of the cell with one rank
    synchronizing_ms: Interval | None = None  # a step, less one in which the ranks work at once but do not synchronize
    rank_ms: list[float] = field(default_factory=list)  # each rank's step without synchronizing
    lagging_rank: int | None = None
