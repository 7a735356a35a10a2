"""What the workers measured, before any statistics."""

from dataclasses import dataclass, field
from typing import Any

from runner.records.machine import Conditions


@dataclass(frozen=True)
class Check:
    """How a cell's results compared with eager's."""

    inputs: int
    compared: list[str]
    largest_error: float | None  # relative to the size of the tensor; None if it is not a number
    method: str  # close | rounding | distribution
    unseen: bool = True  # false if the inputs are always the same, and cannot be resampled


@dataclass(frozen=True)
class Layer:
    module: str
    forward_ms: float
    backward_ms: float | None
    kind: str = ""


@dataclass(frozen=True)
class Operator:
    name: str
    calls: float  # in each step
    own_ms: float


@dataclass(frozen=True)
class Breakdown:
    """One step by module or, where a mode takes no hooks, by operator."""

    layers: list[Layer] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    unattributed: dict[str, float] = field(default_factory=dict)  # share of forward and of backward


@dataclass(frozen=True)
class Fingerprint:
    """Enough of some tensors to tell elsewhere whether they are the same, or differ only by rounding."""

    sha256: str
    sample: list[float]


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


@dataclass(frozen=True)
class Replicate:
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


@dataclass(frozen=True)
class CellSamples:
    status: str = "ok"
    reason: str | None = None
    replicates: list[Replicate] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    facts: Facts | None = None
    check: Check | None = None


@dataclass(frozen=True)
class GroupSamples:
    cells: dict[str, CellSamples]  # by cell id
    stopped: str  # precise | time | max_sets | long_steps | no_cells
    seconds: float
    conditions: Conditions = field(default_factory=Conditions)
    packages: dict[str, str] = field(default_factory=dict)
