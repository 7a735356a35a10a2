"""The contents of results.json. A planned sweep is a `Results` whose cells are still pending."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from runner.records.errors import ReasonCode, Status
from runner.records.explanation import Blame, LayerError, PhaseProfile, Work
from runner.records.grouping import grouped
from runner.records.locks import Lock
from runner.records.machine import Conditions
from runner.records.samples import (
    Check,
    Deviation,
    Facts,
    HandedOver,
    Layer,
    Operator,
    OutputSample,
    SideBySide,
    StopReason,
)
from runner.records.setup import LOCAL, Setup
from runner.records.sources import Sources
from runner.records.together import GradientCheck, Scaling
from runner.records.verdict import Doubtful, Verdict, verdict_on
from runner.records.version import FORMAT, VERSION

SpeedVerdict = Literal["faster", "slower", "same", "inconclusive"]
# Why a working candidate of `best` cannot win at any speed; and why it has lost, for that or another reason.
Obstacle = Literal[Doubtful, "over_latency_limit", "over_memory_limit"]
Loss = Literal[Obstacle, "slower", "probably_slower", "undecided", "dropped", "no_time"]
MACHINE_BUSY = "machine busy"
FAULTS = ("wrong", "failed", "oom", "timeout")


@dataclass(frozen=True)
class StepTime:
    median: float
    low: float
    high: float
    p90: float
    p99: float
    mean: float | None = None  # total time over steps, without the machine's own delays
    steps: int | None = None  # the single steps that p90 and p99 rest on
    p99_high: float | None = None  # p99's upper bound at 95%, if there are enough steps for one

    @property
    def deciding(self) -> float:
        """The time that speedups and throughput use: the mean, or the median in an older sweep that has no mean."""
        return self.median if self.mean is None else self.mean


@dataclass(frozen=True)
class Speedup:
    baseline: str
    value: float
    low: float
    high: float
    verdict: SpeedVerdict
    confidence: float = 0.95  # of the interval from low to high
    drift: float = 0  # what it allows, as a logarithm, for the machine's other minutes
    is_crowded: bool = False  # other processes held the cores, so it may be the work of spinning threads

    @property
    def outcome(self) -> str:
        """The verdict in words that agree with the interval, which can exclude 1 before the strict test is met."""
        if self.is_crowded:
            return MACHINE_BUSY
        if self.verdict != "inconclusive" or self.low <= 1 <= self.high:
            return self.verdict
        return "probably faster" if self.low > 1 else "probably slower"


@dataclass(frozen=True)
class UnderLoad:
    """A speedup in the least loaded third of the rounds, and in the most loaded third."""

    calm: float
    loaded: float
    slowdown: float  # a step's time in the loaded third over that in the calm third
    rounds: int  # in each third


@dataclass(frozen=True)
class EpochTime:
    steps: float
    seconds: float | None  # None if no epoch ended
    between_ms: float  # the part of a mean step that is spent between epochs
    held: list[str]  # what that time went to; empty if it is only the start of the loader's workers
    later: float | None = None  # a step after the first epoch over one in it, if they differ; the mean is of those
    is_uneven: bool = False  # its steps differ by their place in it, as with data sorted by length
    steps_taken: int = 0  # the most that one of its processes took


@dataclass(frozen=True)
class Generation:
    first_token_ms: float
    per_token_ms: float  # after the first
    tokens_per_s: float  # after the first, over all rows


@dataclass(frozen=True)
class Evaluation:
    """A metric over the evaluation set. `low` to `high` is the paired 95% interval of its `drop`."""

    name: str
    rows: int
    value: float
    baseline: float
    drop: float
    low: float | None  # None with a single batch
    high: float | None
    doubt: str | None = None
    is_cut_short: bool = False  # these first rows ruled the limit out
    agreement: float | None = None
    vector: str | None = None
    neighbours: float | None = None
    tokens: int | None = None  # or words
    same_top_token: float | None = None
    has_transcripts: bool = False
    examples: list[SideBySide] = field(default_factory=list)

    def resolves(self, limit: float) -> bool:
        """Whether the rows can tell a drop of this size from none, or else show that there is no such drop."""
        return self.high is not None and self.high - max(self.drop, 0) <= limit


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    advice: str  # any lines after the first are code to paste
    rank: int = 50  # the lower, the more it matters


@dataclass(frozen=True)
class Answers:
    """What a cell has computed, for another sweep to be held against."""

    sample: OutputSample | None
    metric_name: str | None = None
    metric: float | None = None


@dataclass(frozen=True)
class Distance:
    """How far one cell's outputs and metric are from those of its counterpart in another sweep."""

    sameness: Literal["same", "rounding", "different"] | None  # None if only the metric can be compared
    error: float | None = None  # the largest relative one in the sample; None if the outputs have another form
    where: str = ""
    is_random: bool = False
    metric_name: str | None = None
    metric: float | None = None
    original_metric: float | None = None


@dataclass(frozen=True, kw_only=True)
class PlannedCell:
    """A cell before it is measured."""

    id: str
    group: str
    name: str
    way: str  # the part of the name that differs within its group
    axes: dict[str, Any]
    setup: Setup
    original: Answers | None = None  # in a reproduction


@dataclass(frozen=True, kw_only=True)
class Cell(PlannedCell):
    """A planned cell with its results."""

    status: Status = "pending"
    reason: str | None = "not measured yet"
    reason_code: ReasonCode | None = None
    environment: dict[str, Any] = field(default_factory=dict)
    lock: str = ""  # the id of its environment's, in `Results.locks`
    replicates: int = 0
    stopped: StopReason | None = None
    overtime_sets: int = 0  # beyond the budget, to settle a comparison
    disturbed_rounds: int = 0  # measured again, since other processes held the cores
    crowded_replicates: int = 0  # those during which they did so for too long to wait
    steady: bool | None = None
    drift: float | None = None  # relative change from the first turns to the last, if all replicates show it
    step_ms: StepTime | None = None
    period: int | None = None  # the calls from one slow step to the next, if they are regular
    left_out_ms: float | None = None  # one step, left out as a delay of the machine, that would add a tenth to the mean
    samples_per_s: float | None = None
    tokens_per_s: float | None = None  # of its inputs, without padding
    timed_size: float | None = None  # the mean size of the timed batches over that of the epoch's batches
    generation: Generation | None = None
    epoch: EpochTime | None = None
    startups: int | None = None  # the processes that the start-up figures rest on
    prepare_ms: float | None = None
    warm_start_ms: float | None = None
    first_calls_ms: list[float] = field(default_factory=list)
    startup_ms: float | None = None
    break_even_steps: int | None = None
    peak_memory_mb: float | None = None  # what it added to its replicate
    peak_device_memory_mb: float | None = None
    peak_device_reserved_mb: float | None = None
    peak_device_total_mb: float | None = None  # reserved, and what other libraries hold; without the CUDA context
    peak_process_mb: float | None = None  # of the process that would run it, with its libraries and mapped files
    memory_change: float | None = None  # of its peak against the baseline's, if that is large: -0.15 is 15% less
    memory_mb: dict[str, float] = field(default_factory=dict)  # its peak, by kind
    peak_phase: str | None = None
    activations_mb: dict[str, float] = field(default_factory=dict)  # by module, the largest first
    device_nearly_full: bool = False  # with no other replicate on it
    page_fault_share: float | None = None
    speedup: Speedup | None = None
    version_speedup: Speedup | None = None  # over the same way in the first of several versions
    gate: Speedup | None = None  # with an interval that allows for the number of comparisons
    slowdown_ruled_out: bool | None = None  # under a gate
    scaling: Scaling | None = None  # with several ranks
    gradient_check: GradientCheck | None = None
    took_turns: bool | None = None
    under_load: UnderLoad | None = None  # only if the speedup is shown to move with the machine's load
    phases_ms: dict[str, float] = field(default_factory=dict)
    phases_remainder_ms: float | None = None
    phase_speedups: dict[str, Speedup] = field(default_factory=dict)
    unsynchronized_phases_ms: dict[str, float] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    slowest_backward: str | None = None  # the module, if the replicates agree on it
    layers_unattributed: dict[str, float] = field(default_factory=dict)
    operators: list[Operator] = field(default_factory=list)
    functions: list[PhaseProfile] = field(default_factory=list)  # those that make its batches, and the rest of its loop
    work: Work | None = None
    no_work: str | None = None  # why `work` is missing, though it was asked for
    layer_errors: list[LayerError] = field(default_factory=list)
    layer_trials: Blame | None = None  # how `layer_errors` were found
    check: Check | None = None
    unchecked: str | None = None  # why its results were not looked at
    unfit: str | None = None  # why it cannot take the model's place, though its tensors agreed on these inputs
    deviation: Deviation | None = None
    not_compared: str | None = None  # why there is no deviation, unless it is the baseline
    draws_other_numbers: bool = False  # only its random numbers, not its code, kept it from being compared
    does_other_work: bool = False  # it has another model or other batches, as `not_compared` says
    losses: list[float | None] = field(default_factory=list)  # of its first steps, where the check compares those
    discarded: list[str] = field(default_factory=list)  # paths that it wrote in its sandbox, which was thrown away
    metric: float | None = None
    evaluation: Evaluation | None = None
    not_evaluated: str | None = None
    checked_shapes: list[list[int]] = field(default_factory=list)  # of its first input, at sizes that the data lacks
    repeat_speedup: float | None = None  # how much faster the model is on a repeated input, if markedly
    random_data: list[str] = field(default_factory=list)  # "weights", "inputs": random, and a figure depends on them
    output_sample: OutputSample | None = None
    outputs: Distance | None = None  # in a reproduction, from the original's
    findings: list[Finding] = field(default_factory=list)
    facts: Facts | None = None
    results_verdict: Verdict | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "results_verdict", verdict_on(self))  # so that it always follows from the fields

    @classmethod
    def of(cls, plan: PlannedCell, **values: Any) -> "Cell":
        """The planned cell with only these results filled in."""
        return cls(**{name: getattr(plan, name) for name in PlannedCell.__dataclass_fields__} | values)

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def machine(self) -> str:
        """The name of the machine that it ran on, or is to run on."""
        if self.setup.machine or self.setup.host != LOCAL:
            return self.setup.machine or self.setup.host
        return self.environment.get("node") or LOCAL

    @property
    def has_bfloat16(self) -> bool:
        """False if it ran on a CPU that is known to lack those instructions, and so is far slower in bfloat16."""
        return self.axes["device"] != "cpu" or "bf16" in self.environment.get("instructions", "bf16")

    @property
    def answers(self) -> Answers:
        if self.evaluation:
            return Answers(self.output_sample, self.evaluation.name, self.evaluation.value)
        return Answers(self.output_sample, None if self.metric is None else "metric", self.metric)

    @property
    def verdict(self) -> SpeedVerdict | None:
        return self.speedup.verdict if self.speedup else None

    @property
    def outcome(self) -> str | None:
        return self.speedup.outcome if self.speedup else None

    @property
    def relative_speed(self) -> float:
        return self.speedup.value if self.speedup else 1.0

    @property
    def counted_rows(self) -> float:
        """The weight of a step in `best`'s comparisons: its rows under goal=throughput, and otherwise 1."""
        return (self.facts.rows or 1) if self.facts and self.setup.goal == "throughput" else 1

    def merit(self, baseline: "Cell") -> float:
        """Return the cell's speedup, which under goal=throughput is in samples per second."""
        return self.relative_speed * self.counted_rows / baseline.counted_rows

    @property
    def peak_mb(self) -> float | None:
        """The peak on the cell's GPU, or else of its whole process. The first release knew only what it added."""
        return self.peak_device_total_mb or self.peak_device_memory_mb or self.peak_process_mb or self.peak_memory_mb

    @property
    def differs(self) -> bool:
        """Whether its results were found to differ from the baseline's."""
        return self.deviation is not None and not self.deviation.same

    @property
    def may_lose(self) -> bool:
        """Whether its results may be worse than the baseline's. A lossy way that agreed may differ on other rows."""
        return self.differs or self.setup.is_lossy

    @property
    def results_code(self) -> str | None:
        """The reason for the verdict on its results."""
        return self.results_verdict.code if self.results_verdict else None

    @property
    def is_doubtful(self) -> bool:
        """Whether it works, but is not shown to give results that the user accepts."""
        return self.results_verdict is not None and self.results_verdict.ruling == "doubtful"

    @property
    def breaks_a_limit(self) -> bool:
        """Whether only a limit on its results makes it wrong. Its mode has then agreed with eager."""
        verdict = self.results_verdict
        return verdict is not None and verdict.ruling == "wrong" and verdict.code != "fails_check"


@dataclass(frozen=True)
class Group:
    id: str
    baseline: str | None = None  # a cell id
    asked_baseline: str | None = None
    seconds: float | None = None
    conditions: Conditions | None = None


@dataclass(frozen=True)
class Tracking:
    uri: str  # without any password or token
    experiment: str
    register: str | None = None  # the name under which a search's folder goes to the registry


@dataclass(frozen=True)
class Cause:
    commit: str
    speedup: Speedup  # over the commit before it
    share: float  # of the whole slowdown


@dataclass(frozen=True)
class Bisection:
    culprit: str | None  # the hash of the commit that explains the most
    answer: str
    causes: list[Cause] = field(default_factory=list)  # the largest first


@dataclass(frozen=True)
class BatchTrial:
    batch_size: int
    memory_mb: float | None  # the peak of the whole process, or on its device
    fits: bool
    failure: str | None = None


@dataclass(frozen=True)
class Option:
    """A candidate that nothing beats in speed, loss and memory together. It may be beyond a limit."""

    cell: str
    speedup: float  # by the goal
    repeats: int
    peak_mb: float | None


@dataclass(frozen=True)
class Best:
    """What `best` found. Cells are named by their ids."""

    cell: str | None  # None if no candidate meets the limits, or time ran out before one beat the baseline
    tied: list[str] = field(default_factory=list)  # cells shown to be within the margin of the winner
    speedup: Speedup | None = None  # over the baseline; under goal=throughput, of samples per second
    recipe: str | None = None  # a file in the sweep's folder, which has been run and checked
    confirmed: bool = False  # on fresh sets
    finalists: list[str] = field(default_factory=list)
    lost: dict[str, str] = field(default_factory=dict)  # by id, why each other working cell lost
    lost_codes: dict[str, Loss] = field(default_factory=dict)  # the same as codes
    not_tried: list[str] = field(default_factory=list)
    recipe_problem: str | None = None  # why there is no recipe
    folder: HandedOver | None = None
    stopped: StopReason | None = None  # `limit` or `interrupted`, if it ended with work left
    trials: list[BatchTrial] = field(default_factory=list)  # under goal=batch, in order
    room_mb: float | None = None  # the most memory that a trial may use and still fit
    trade_off: list[Option] = field(default_factory=list)  # the fastest first

    @property
    def places(self) -> dict[str, str]:
        """A word for the winner and for those that tie with it, by id."""
        places = dict.fromkeys(self.tied, "tied")
        if self.cell:
            places[self.cell] = "winner" if self.confirmed else "unconfirmed"
        return places


@dataclass(frozen=True, kw_only=True)
class Results:
    format: int = FORMAT
    sweep_id: str
    runner_version: str = VERSION
    started: str
    user: str
    arguments: list[str]  # the command line that repeats it
    swept: list[str]  # the axes that were given several values
    node: str = ""
    gate: bool = False
    details: bool = False  # the terminal shows all that the report does
    launched_elsewhere: bool = False
    reproduces: str | None = None  # a sweep id
    sources: Sources = field(default_factory=Sources)
    git: dict[str, Any] | None = None
    tracking: Tracking | None = None
    groups: list[Group]
    cells: list[Cell]
    packages: dict[str, str] = field(default_factory=dict)  # all those in the first cell's environment
    locks: dict[str, Lock] = field(default_factory=dict)  # by id
    bisection: Bisection | None = None
    best: Best | None = None
    spent_s: dict[str, float] = field(default_factory=dict)  # the commands' time, by activity

    def by_group(self) -> list[tuple[Group, list[Cell]]]:
        members: dict[str, list[Cell]] = {group.id: [] for group in self.groups}
        for cell in self.cells:
            members[cell.group].append(cell)
        return [(group, members[group.id]) for group in self.groups]

    def only(self, ids: Collection[str]) -> "Results":
        """The sweep with only these cells, and their groups."""
        cells = [cell for cell in self.cells if cell.id in ids]
        groups = {cell.group for cell in cells}
        return replace(self, cells=cells, groups=[group for group in self.groups if group.id in groups])

    def lock_of(self, cell: Cell) -> Lock | None:
        """None if the cell has not run. An earlier release kept only the packages of the first cell's interpreter."""
        if cell.lock or not cell.environment or cell.setup.python != self.cells[0].setup.python:
            return self.locks.get(cell.lock)
        editable = [name for name, version in self.packages.items() if version.endswith("editable")]
        return Lock(cell.environment.get("python", ""), "", self.packages, editable)

    def used_locks(self) -> list[Lock]:
        firsts = {(cell.lock, cell.setup.python, bool(cell.environment)): cell for cell in self.cells}
        return list({lock.id: lock for lock in map(self.lock_of, firsts.values()) if lock}.values())

    def by_host(self) -> dict[str, "Results"]:
        ids = grouped((cell.setup.host, cell.id) for cell in self.cells)
        return {host: self.only(set(own)) for host, own in ids.items()}

    @property
    def environment(self) -> dict[str, Any]:
        """The environment of the first cell that ran. Cells on other nodes or interpreters have their own."""
        return next((cell.environment for cell in self.cells if cell.environment), {})


@dataclass(frozen=True)
class Job:
    """One group, as a launcher gets it."""

    folder: str
    group: str
    cells: Sequence[PlannedCell]
    needs_gpu: bool = False  # the launcher has asked for one
    copies: dict[str, str] = field(default_factory=dict)  # the copies of the user's Python files, by original path
