"""Several machines in one table."""

from dataclasses import dataclass, field

from runner.records.results import Distance


@dataclass(frozen=True)
class MachineRow:
    machine: str
    sweep: str
    hardware: str  # the GPU, or else the CPU
    instructions: str  # the CPU's architecture, and its extensions that matter
    software: str
    threads: int | None
    way: str | None  # its best; None if nothing was measured
    remarks: list[str] = field(default_factory=list)  # on that way, or why there is none
    other_work: str | None = None  # what it had that the first machine did not; then none is ranked
    ways_measured: int = 0
    is_settled: bool = True  # no other way may be faster
    batch_size: int | None = None
    step_ms: float | None = None
    p99_ms: float | None = None
    samples_per_s: float | None = None
    rate_low: float | None = None  # the 95% interval of samples, or else of steps, in a second
    rate: float | None = None
    rate_high: float | None = None  # None without an interval
    metric_name: str | None = None
    metric: float | None = None
    price_per_hour: float | None = None
    cost_per_million: float | None = None  # samples


@dataclass(frozen=True)
class Disagreement:
    """One way that computes something else on one machine than on another."""

    way: str
    machine: str
    other: str
    outputs: Distance  # of `machine`'s from `other`'s


@dataclass(frozen=True)
class SharedWork:
    """The machines that have measured one kind of work."""

    work: str
    rows: list[MachineRow]
    fastest: list[str]  # more than one if they are too close to tell apart
    cheapest: list[str]
    disagreements: list[Disagreement]


@dataclass(frozen=True)
class Machines:
    works: list[SharedWork]
