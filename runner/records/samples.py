"""What the replicates measured, before any statistics."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from runner.records.errors import ReasonCode, Status
from runner.records.explanation import Blame, Ceiling, Counted, Held, PhaseProfile
from runner.records.locks import Lock
from runner.records.machine import Conditions, Resolved
from runner.records.together import GradientCheck

T = TypeVar("T")
StopReason = Literal["precise", "decided", "time", "max_sets", "long_steps", "limit", "no_cells", "interrupted"]
CheckMethod = Literal["close", "rounding", "distribution"]

EPOCH_START, VALIDATION, CHECKPOINT = "the start of an epoch", "validation", "a checkpoint"  # between usual steps
LONG_WAIT = "a long wait for data"  # the same; a stream may load a shard now and then
DATA = "data"  # the phase of waiting for a batch
# Where few rows change their answer, the spread that is seen is too small, and with none it is zero. As in Agresti and
# Coull's interval, rows are added: two that are lost, and two that are gained.
ADDED_ROWS = 4
JIT_CALLS = 3  # the JIT profiles on one call and optimizes on the next, so these first calls may not be steady


@dataclass(frozen=True)
class Check:
    """How a cell's results compared with those of eager in the cell's own settings."""

    inputs: int
    compared: list[str]
    largest_error: float | None  # None if it is not a number
    method: CheckMethod
    unseen: bool = True  # false if the inputs are always the same, and cannot be resampled
    random: bool = True  # why `distribution` was used: the model draws random numbers, or else it just does not repeat
    caveats: list[str] = field(default_factory=list)  # what was left out, or makes the evidence weak
    tf32_tolerance: float | None = None  # the error that passed as `close`, if the model computes in TF32


@dataclass(frozen=True)
class Deviation:
    """How a cell's results differ from those of the group's baseline, with every lossy setting off."""

    error: float
    same: bool  # within rounding
    cosine: float | None = None
    top1: float | None = None  # the share of rows with the same argmax
    metric: float | None = None
    baseline_metric: float | None = None
    baseline: str = ""  # what it was compared with, in words
    where: str = ""  # the tensor with the largest error
    compared: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    tf32_tolerance: float | None = None  # the error that passed as `same`, if the model computes in TF32
    inputs: int | None = None  # how many different inputs were compared


LIKENESSES = ("agreement", "cosine", "expected_accuracy", "kl")  # metrics in which no row can beat the baseline


@dataclass(frozen=True)
class SideBySide:
    """What a cell and the baseline have generated for one input. The texts are cut short."""

    prompt: str  # its end; for speech, the transcript
    baseline: str
    answer: str


def has_lost_most(score: float, baseline: float) -> bool:
    return 0 <= 2 * score < baseline


@dataclass(frozen=True)
class Scores:
    """A metric over the evaluation set, for a cell and its baseline. A unit is a row, or a batch of `model.metric`."""

    name: str  # accuracy | expected_accuracy | agreement | cosine | r2 | metric | kl | word_accuracy
    rows: int
    units: int
    value: float
    baseline: float
    squares: float  # the sum over the units of (its rows × (its drop - the mean drop))²
    is_count: bool  # every row is right or wrong, or has a chance to be
    doubt: str | None = None  # why the baseline's figure is no yardstick
    is_cut_short: bool = False  # the first rows ruled the limit out, so the others were left
    agreement: float | None = None  # the share of rows with the baseline's class, where that is not the metric
    vector: str | None = None  # what the cosine is of
    neighbours: float | None = None  # the share of rows that keep their nearest neighbour
    tokens: int | None = None  # for a generator: the tokens or words that the mean is over, in place of the rows
    same_top_token: float | None = None
    has_transcripts: bool = False  # otherwise words are held against the baseline's
    examples: list[SideBySide] = field(default_factory=list)  # the worst comes first

    @property
    def drop(self) -> float:
        return self.value if self.name == "kl" else self.baseline - self.value


@dataclass(frozen=True)
class Fingerprint:
    """A hash and a few values of some tensors, to tell whether another sweep's are equal or differ by rounding."""

    sha256: str
    sample: list[float]


@dataclass(frozen=True)
class OutputSample:
    """What a cell has computed on its first unseen inputs, which the seed makes the same in every sweep."""

    tensors: dict[str, Fingerprint]  # by their places in the output
    is_random: bool = False  # the model draws random numbers


@dataclass(frozen=True)
class Inspection:
    """What checking a cell has found, besides its agreement with eager."""

    deviation: Deviation | None = None
    not_compared: str | None = None  # why there is no deviation, where there should be one
    draws_other_numbers: bool = False  # only its random numbers, not its code, kept it from being compared
    does_other_work: bool = False  # it has another model or other batches, as `not_compared` says
    metric: float | None = None
    scores: Scores | None = None
    not_evaluated: str | None = None  # why there are no scores, though they were asked for
    random_data: list[str] = field(default_factory=list)  # "weights", "inputs": random, and a figure depends on them
    repeat_speedup: float | None = None  # how much faster the model is on a repeated input, if markedly
    unchecked: str | None = None  # why its results were not looked at
    unfit: str | None = None  # why it cannot take the model's place, though its tensors agreed on these inputs
    shapes: list[list[int]] = field(default_factory=list)  # of the first tensor, in the calls at other sizes
    losses: list[float | None] = field(default_factory=list)  # of a script's first steps; None if not finite
    gradient_check: GradientCheck | None = None
    output_sample: OutputSample | None = None


@dataclass(frozen=True)
class Growth:
    """The model's attributes that make later calls do more work than earlier ones."""

    put_back: list[str] = field(default_factory=list)  # before every step
    left: list[str] = field(default_factory=list)  # they get longer, and are not put back
    ends_after: int = 0  # calls, if the work stops growing by itself


@dataclass(frozen=True)
class Layer:
    module: str
    forward_ms: float
    backward_ms: float | None
    kind: str = ""
    is_elsewhere: bool = False  # it is called outside the phase `forward`, and gets none of the ways


@dataclass(frozen=True)
class Operator:
    name: str
    calls: float  # in each step
    own_ms: float


@dataclass(frozen=True)
class Breakdown:
    """One step's time by module, or by operator in a mode where per-module times are not available."""

    layers: list[Layer] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    unattributed: dict[str, float] = field(default_factory=dict)  # share of forward and of backward
    held: Held | None = None


@dataclass(frozen=True)
class AllocatorCost:
    """The extra time of a step after malloc has returned its free memory to the system."""

    share: float  # of a steady step
    page_faults: int


@dataclass(frozen=True)
class Loader:
    """The user's `model.data`."""

    workers: int | None  # None if it is no DataLoader
    batches: int | None  # in an epoch, if it says


@dataclass(frozen=True)
class Size:
    """A dimension of the inputs that may change."""

    least: int
    most: int
    places: list[list[Any]]  # each argument that has it, with its axis there


@dataclass(frozen=True)
class RecipeInputs:
    """What a replicate has written its recipe from, besides the setup. `best.py` is written from the same."""

    resolved: Resolved
    batch_sizes: list[int] = field(default_factory=list)
    training: bool | None = None  # the model's mode; None leaves it as it is
    call_has_gradients: bool | None = None  # in a custom step's call of the model; None if not observed
    sizes: list[Size] = field(default_factory=list)
    hooks: int = 0  # the model's own forward hooks


@dataclass(frozen=True)
class Epoch:
    """What was found in `model.data` or `model.dataset`."""

    batches: int  # how many batches were looked at
    is_whole: bool
    kinds: int  # of batch, by shapes and by the values that are no tensors
    elements: float  # in a mean batch
    notes: list[str] = field(default_factory=list)  # on rows that were cut or left out


@dataclass(frozen=True)
class Ran:
    """Details of a replicate's timed steps that `turns_ms` lacks. Rows, tokens and elements are per mean step."""

    steps_ms: list[list[float]] = field(default_factory=list)  # single steps, by round
    starting_ms: list[float] = field(default_factory=list)  # first steps on other kinds of batch, and late compilations
    rows: float | None = None
    tokens: float | None = None  # without padding
    elements: float | None = None
    in_blocks: bool = False  # a sample is the mean of several steps in a row, unlike a call of the warm-up
    apart_ms: list[list[float]] = field(default_factory=list)  # by round and rank, a step without synchronizing
    at_once_ms: list[list[float]] = field(default_factory=list)  # by round, the samples of all instances


@dataclass(frozen=True)
class BetweenEpochs:
    """What a script does besides its usual steps."""

    steps: float  # in an epoch
    share: float  # the time that it adds, over that of the usual steps
    held: list[str]  # what was timed; empty if no epoch ended, and this is only the start of the loader's workers
    first_steps: dict[str, int] = field(default_factory=dict)  # where each of those first showed how often it comes
    steps_taken: int = 0  # by the script, in all
    usual_ms: float | None = None  # the mean usual step of an epoch, if the script went on beyond its first
    later: float | None = None  # the time of steps after the first epoch over that of the same steps in it
    by_place: float | None = None  # a whole later epoch's mean step over that of its steps at the places of the turns


@dataclass(frozen=True)
class FoundInScript:
    """The models, optimizers and steps found in a user's script. Objects are given by their class names."""

    models: list[str]
    optimizer: str | None  # the one whose step ends a timed step; None if a call of the first model does
    optimizers: list[str]  # in the order of their first steps
    backward_calls: int  # in a step
    steps: int  # how many steps the first replicate took
    left_out: dict[str, int]  # how many of those steps were left out, by what they contained
    own_ways: list[str]  # settings that the script applies by itself
    share_reached: float = 1  # of the weights in the modules that it calls, those that get the ways
    variables: list[str] = field(default_factory=list)  # that it sets, and that torch reads when it is imported
    looked_for_pauses: bool = False  # for validation and checkpoints; older sweeps left those out


@dataclass(frozen=True)
class Facts:
    """What a cell's first replicate found out, besides times."""

    rows: float | None  # processed in a step; None if the inputs have no batch dimension
    batch_size_used: bool = True
    batch_sizes: list[int] = field(default_factory=list)  # the cycle that the steps go through
    fusion_strategy: list[list[Any]] | None = None  # read back from torch
    mutates_inputs: bool = False
    output_requires_grad: bool = False
    gradients_expected: bool = False
    subnormal_shares: dict[str, float] = field(default_factory=dict)  # by module
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)
    mode: dict[str, Any] = field(default_factory=dict)  # what the JIT or the compiler did
    deprecations: list[str] = field(default_factory=list)  # torch's warnings while the mode prepared
    dtypes: list[str] = field(default_factory=list)  # of the weights, the commonest first
    growth: Growth = field(default_factory=Growth)
    unreached_inputs: list[str] = field(default_factory=list)
    overruled_threads: int | None = None  # the count that the user's code set, if `threads=` overrode it
    overflowing: list[str] = field(default_factory=list)  # counters that are reset, as they index past a tensor's end
    allocator_cost: AllocatorCost | None = None  # measured under allocator=steady, on the CPU
    debug_switches: list[str] = field(default_factory=list)
    compiled_inside: list[str] = field(default_factory=list)  # what compiles parts of a model that is run in eager
    loader: Loader | None = None
    epoch: Epoch | None = None
    sizes: list[Size] = field(default_factory=list)  # that the mode was built for, besides `batch_sizes`
    calibration_rows: int | None = None
    new_tokens: int | None = None  # that a step generates for each row
    quantized_share: float | None = None  # of the weights' elements
    attention: str | None = None  # the model's implementation: `eager` or `sdpa` if it has a switch, else `own`
    has_convolutions: bool = False
    convolution_share: float = 0  # of the weights
    has_optimizer: bool | None = None
    largest_parts: list[str] = field(default_factory=list)  # submodules that take and return only tensors
    script: FoundInScript | None = None
    blocks: list[str] = field(default_factory=list)  # repeated modules that can be checkpointed; only in training
    has_batch_norm: bool = False  # a BatchNorm that uses the batch's own statistics
    processes: int = 1  # how many work at once; `rows` is per process
    same_rows: bool = False  # all of a script's ranks get the same batches
    is_for_throughput: bool = False  # its time is work over time, with every stall
    weights_apart: bool = False  # a script's ranks have different weights, which are no shards
    finds_unused: bool = False  # DDP looks for weights without a gradient in every step
    recipe_inputs: RecipeInputs | None = None
    files: dict[str, str] = field(default_factory=dict)  # the user's that it has read, by path: a hash, or nothing
    folders: list[str] = field(default_factory=list)  # the user's that it has listed
    choices: list[str] = field(default_factory=list)  # what was chosen for the user, and how to choose otherwise

    @property
    def distinct_batches(self) -> int:
        """How many are worked on at once."""
        return 1 if self.same_rows else self.processes

    @property
    def own_settings(self) -> list[str]:
        """The settings that the user's code makes by itself, in every cell."""
        return self.script.own_ways if self.script else []

    @property
    def chooses_its_batch(self) -> bool:
        """Whether the user's code decides what each rank gets, so that it may share one batch out among them."""
        return self.script is not None


@dataclass(frozen=True)
class PipelineTrial:
    """`best.pipeline()` beside its library's own, on some of the user's inputs. Times are for each input."""

    takes: str  # text | pair | image | prompt | chat | sound
    gives: str  # label | vector | text
    library: str  # what it was compared with
    inputs: int
    batch_size: int
    ms: float
    model_ms: float  # the part of `ms` in the model
    library_ms: float
    likeness: float  # the share of equal labels or texts, or the mean cosine
    largest_gap: float  # of a score, or of a vector's element
    most_tokens: int | None = None  # that it takes, if those are fewer than the library does


@dataclass(frozen=True)
class HandedOver:
    """The contents of the folder that `best` writes for the winner."""

    saved: str | None  # the model's file; None if `load` needs the model
    accepts: list[str]  # each argument; empty if it takes whatever the model does
    random_weights: bool
    unsaved: str | None = None  # why the model was not saved, if its mode usually can be
    needs_example: bool = False  # its inputs cannot be stored, so only `prepare` works
    # For a script: what to add at its top, what then follows `python`, and for how many steps that was tried.
    lines: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    steps: int = 0
    piece_rows: int | None = None  # `load()` takes any number of rows, in pieces of at most so many
    pipeline: PipelineTrial | None = None
    no_pipeline: str | None = None
    is_mlflow_model: bool = False
    no_mlflow_model: str | None = None


@dataclass(frozen=True)
class ReplicateSamples:
    set: int
    heat: int  # replicates of one heat took turns, so their rounds pair up
    template: int
    prepare_ms: float
    calls_ms: list[float]  # every call of the warm-up
    settled_at: int | None  # index of the first steady call
    turns_ms: list[list[float]]  # step times, by round
    phases_ms: list[dict[str, float]] = field(default_factory=list)  # by round
    unsynchronized_ms: list[dict[str, float]] = field(default_factory=list)
    peak_memory_mb: float | None = None
    peak_device_memory_mb: float | None = None
    page_fault_share: float | None = None
    breakdown: Breakdown | None = None
    lead_ins_ms: list[float] = field(default_factory=list)  # by round, the call that only warmed the caches, if any
    peak_device_reserved_mb: float | None = None
    peak_device_total_mb: float | None = None
    device_nearly_full: bool = False
    ran: Ran = field(default_factory=Ran)
    calls_needed: int | None = None  # before it was steady, leaving out those that only grew the heap
    started_alone: bool = True  # otherwise its preparation and first calls were slowed by the others'
    peak_process_mb: float | None = None
    ceiling: Ceiling | None = None
    started_in_calm: bool = True  # no other process held its cores
    disturbed: list[int] = field(default_factory=list)  # the rounds in which one did, which do not count
    crowded: bool = False  # one did in rounds that count, as it would not end, and threads may have spun
    between_epochs: BetweenEpochs | None = None

    def in_calm(self, by_round: list[T]) -> list[T]:
        return [value for number, value in enumerate(by_round) if number not in self.disturbed]


@dataclass(frozen=True)
class CellSamples:
    status: Status = "ok"
    reason: str | None = None
    reason_code: ReasonCode | None = None
    replicates: list[ReplicateSamples] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    facts: Facts | None = None
    check: Check | None = None
    inspection: Inspection = field(default_factory=Inspection)
    first_counted_set: int = 0  # earlier sets chose this cell as a finalist, so they are biased in its favour
    overtime_from: int | None = None  # the first set beyond the budget
    counted: Counted | None = None
    functions: list[PhaseProfile] = field(default_factory=list)
    blame: Blame | None = None
    discarded: list[str] = field(default_factory=list)  # paths that a script wrote, in its sandbox
    lock: str = ""  # the id of its environment's

    @property
    def batches_differ(self) -> bool:
        return bool(self.facts and self.facts.epoch and self.facts.epoch.kinds > 1)


@dataclass(frozen=True)
class GroupSamples:
    cells: dict[str, CellSamples]  # by cell id
    stopped: StopReason
    seconds: float
    conditions: Conditions = field(default_factory=Conditions)
    packages: dict[str, str] = field(default_factory=dict)
    checking_s: float | None = None  # the part of `seconds` that went to checking results
    charged_s: float | None = None  # the part that counts against the budget
    locks: dict[str, Lock] = field(default_factory=dict)  # by id
