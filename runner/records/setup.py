"""What to measure in one cell: everything that a worker needs to know."""

from dataclasses import dataclass, field
from typing import Any

CURRENT_PYTHON = "current"
WORKING_TREE = "working"

# Model options that name a function, as `file.py:name` or `module:name`, and those that name a data file.
FUNCTION_OPTIONS = ("factory", "inputs", "targets", "loss", "metric")
FILE_OPTIONS = ("checkpoint", "path")


@dataclass(frozen=True)
class Part:
    """A model, mode or task.

    `code` is the name of a file under `runner/worker/`, or the user's `file.py:name`. It is called with `options`.
    """

    name: str
    code: str
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def built_in(self) -> bool:
        return self.code.isidentifier()


@dataclass(frozen=True)
class Mode(Part):
    torchscript: bool = False  # bailout_depth applies
    compiles: bool = False  # the first replicate fills a cache that the later ones use
    own_random_numbers: bool = True  # the same seed need not give eager's dropout masks
    lossy: bool = False  # a difference from eager is a deviation, not a fault


EAGER = Mode("eager", "eager", own_random_numbers=False)


@dataclass(frozen=True)
class Limits:
    """How far a cell's results may be from the baseline's before it is wrong."""

    error: float | None = None
    metric_drop: float | None = None


@dataclass(frozen=True)
class Effort:
    """How hard to measure. docs/method.md explains each field."""

    margin: float
    timeout_s: float
    templates: int
    min_sets: int
    max_sets: int
    budget_s: float
    set_ms: float
    turn_ms: float
    warmup_s: float
    min_rounds: int = 6
    warmup_calls: int = 3
    start: str = "auto"
    allow_nonfinite: bool = False


@dataclass(frozen=True)
class Setup:
    model: Part
    mode: Mode
    task: Part
    measure: Effort
    batch_size: int
    requires_grad: str
    bailout_depth: int | str | None = None
    shapes: str = "fixed"
    device: str = "auto"
    precision: str = "float32"
    memory_format: str = "contiguous"
    threads: int | str = "auto"
    label: str = ""
    python: str = CURRENT_PYTHON
    revision: str = WORKING_TREE
    seed: int = 0
    layers: bool = False
    profile: bool = False
    import_paths: list[str] = field(default_factory=list)  # where the user's own modules are
    limit: Limits = field(default_factory=Limits)
    allocator: str = "system"  # as in a sweep that was stored without this key; a new one's default is `auto`

    @property
    def is_lossy(self) -> bool:
        return self.mode.lossy or self.precision != "float32"

    @property
    def is_plain_python(self) -> bool:
        """Whether the model should run module by module, as it is written. A saved program never does."""
        return self.mode.code == "eager" and self.model.code != "saved"

    @property
    def runs_own_code(self) -> bool:
        """Whether any of the user's code runs in the cell."""
        return self.model.code in ("custom", "live") or not self.mode.built_in


@dataclass(frozen=True)
class Baseline:
    """The cell whose results the others in its group are compared with."""

    name: str
    setup: Setup
    recording: str  # the file that it leaves them in


def split_reference(reference: str) -> tuple[str, str]:
    """`net.py:build` as (`net.py`, `build`)."""
    place, _, name = reference.rpartition(":")
    return place, name
