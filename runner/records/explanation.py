"""What `explain=true` finds: a step's arithmetic and functions, what holds its memory, and what loses accuracy."""

from dataclasses import dataclass, field
from typing import Literal

ROOT = "(model)"  # stands for the whole model in a list of modules
OUTSIDE_OPERATORS = "(outside torch's operators)"  # stands for Python and for waiting, in a list of operators
Bottleneck = Literal["arithmetic", "memory", "overhead", "loader", "unknown"]


@dataclass(frozen=True)
class Counted:
    """The operator counts of a mean step in eager. Bytes are what its operators read and write."""

    flops: float = 0
    bytes: float = 0
    matrix_bytes: float = 0  # the part that fusing operators cannot save
    weight_bytes: float = 0
    operations: float = 0
    elements: float = 0  # of its inputs
    not_counted: list[str] = field(default_factory=list)  # operators with much arithmetic, and no formula for it
    problem: str | None = None  # why nothing was counted


@dataclass(frozen=True)
class Kernel:
    """The fastest kernel found for a cell's data type, and this machine's memory bandwidth."""

    name: str
    bytes_per_s: float


@dataclass(frozen=True)
class Ceiling:
    kernel: Kernel
    flops_per_s: list[float]  # by round


@dataclass(frozen=True)
class Work:
    flops: float
    flops_per_s: float
    ceiling_flops_per_s: float | None
    share_of_ceiling: float | None  # None also if the step beats the ceiling, and so does less than was counted
    not_counted: list[str]
    bottleneck: Bottleneck = "unknown"
    ceiling: str | None = None  # the kernel that reached the ceiling
    rounds: int = 0  # in which the ceiling was measured
    operations: float = 0  # in eager
    bytes: float = 0
    weight_share: float = 0  # of the bytes
    memory_ms: float | None = None  # the time to move `bytes` at this machine's memory bandwidth


@dataclass(frozen=True)
class Function:
    name: str
    place: str  # its file and line
    is_own: bool  # the user's, and not a library's
    calls: float
    own_ms: float  # with the calls that it makes into C
    total_ms: float  # with all that it calls


@dataclass(frozen=True)
class PhaseProfile:
    """The Python functions of one phase under `cProfile`: in a mean step, or a mean batch of a loader's workers."""

    phase: str
    total_ms: float
    functions: list[Function]
    outside_ms: float = 0  # in the lines of the loop itself, and in the profiler
    count: int = 1  # of the steps or batches that were profiled
    in_workers: bool = False
    problem: str | None = None  # why there are no functions


@dataclass(frozen=True)
class Held:
    """The tensors that are alive when a step's memory is at its peak."""

    kinds_mb: dict[str, float]
    phase: str  # in which the peak occurs
    modules_mb: dict[str, float] = field(default_factory=dict)  # activations, by the module that made them; most first


@dataclass(frozen=True)
class LayerError:
    module: str
    error: float
    kind: str = ""


@dataclass(frozen=True)
class Blame:
    """The error in a model's results when its way is applied to one module at a time."""

    errors: list[LayerError] = field(default_factory=list)  # worst first
    tried: int = 0  # modules
    untried: int = 0  # modules left out for lack of time, or because the way cannot be applied to them alone
    inputs: int = 0  # how many inputs were compared; the worst was used
    problem: str | None = None  # why there are no errors
