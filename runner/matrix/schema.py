"""The typed config. `model`, `mode` and `task` are open: each file under conf/ declares the keys that it takes."""

from dataclasses import dataclass, field
from typing import Any

from runner.records.setup import CURRENT_PYTHON, WORKING_TREE

PARTS = ("model", "mode", "task")
SWEEP_WIDE_KEYS = ("versus", "dry_run", "gate", "limit", "tracking", "job")


@dataclass
class MeasureConfig:
    margin: float = 0.02
    timeout_s: float = 600
    templates: int = 6
    min_sets: int = 6
    max_sets: int = 24
    budget_s: float = 7
    set_ms: float = 150
    turn_ms: float = 25
    warmup_s: float = 3
    min_rounds: int = 6
    warmup_calls: int = 3
    start: str = "auto"
    allow_nonfinite: bool = False


@dataclass
class LimitConfig:
    error: float | None = None
    metric_drop: float | None = None


@dataclass
class TrackingConfig:
    enabled: bool = True
    uri: str | None = None
    experiment: str = "torch-matrix"


@dataclass
class Config:
    model: dict[str, Any] = field(default_factory=dict)
    batch_size: int = "${model.default.batch_size}"  # type: ignore[assignment]
    task: dict[str, Any] = field(default_factory=dict)
    shapes: str = "fixed"
    device: str = "auto"
    mode: dict[str, Any] = field(default_factory=dict)
    requires_grad: str = "auto"
    bailout_depth: Any = "default"
    precision: str = "float32"
    memory_format: str = "contiguous"
    threads: Any = "auto"
    allocator: str = "auto"
    label: str = ""
    python: str = CURRENT_PYTHON
    revision: str = WORKING_TREE
    seed: int = 0
    layers: bool = False
    profile: bool = False
    measure: MeasureConfig = field(default_factory=MeasureConfig)
    limit: LimitConfig = field(default_factory=LimitConfig)
    versus: Any = field(default_factory=list)
    gate: bool = False
    dry_run: bool = False
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    job: str | None = None  # set by the sweeper: the file of the group that a launched job measures


@dataclass
class SweeperConfig:
    _target_: str = "hydra_plugins.torch_matrix_sweeper.MatrixSweeper"
    params: dict[str, Any] = field(default_factory=dict)
