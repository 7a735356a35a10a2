"""The typed config. `model`, `mode` and `task` are open: each file under conf/ declares the keys that it takes."""

import dataclasses
import functools
from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig, OmegaConf

from runner.records.axes import PARTS
from runner.records.setup import AXES, Effort, Limits, Setup

SWEEP_WIDE_KEYS = ("versus", "details", "dry_run", "gate", "goal", "limit", "tracking")
INTERNAL = ("import_paths", "as_shipped", "origin", "lock")  # the fields of `Setup` that are no keys


@dataclass
class TrackingConfig:
    enabled: bool = True
    uri: str | None = None
    experiment: str = "torch-matrix"
    register: str | None = None


@dataclass
class SweeperConfig:
    _target_: str = "hydra_plugins.torch_matrix_sweeper.MatrixSweeper"
    params: dict[str, Any] = field(default_factory=dict)


def _section(name: str, record: Any) -> tuple[str, type, Any]:
    """Make a `Config` field from a mutable copy of the dataclass, since OmegaConf cannot override a frozen class."""
    fields = [(one.name, one.type, one.default) for one in dataclasses.fields(record)]
    kind = dataclasses.make_dataclass(record.__name__, fields)
    return name, kind, field(default_factory=kind)


def _entry(one: dataclasses.Field[Any]) -> tuple[str, Any, Any]:
    if one.name in (*PARTS, "packages"):
        return one.name, dict[str, Any], field(default_factory=dict)
    default = AXES[one.name].default if one.name in AXES else one.default
    return one.name, one.type if one.type in (str, int, bool) else Any, default


_SECTIONS = {"measure": Effort, "limit": Limits, "tracking": TrackingConfig}
Config = dataclasses.make_dataclass(
    "Config",
    [
        *(_entry(one) for one in dataclasses.fields(Setup) if one.name not in (*_SECTIONS, *INTERNAL)),
        ("versus", Any, field(default_factory=list)),
        ("gate", bool, False),
        ("dry_run", bool, False),
        ("details", bool, False),
        *(_section(name, record) for name, record in _SECTIONS.items()),
    ],
)
KEYS = [
    "sweep",
    *(one.name for one in dataclasses.fields(Config)),
    *(f"{name}.{one.name}" for name, record in _SECTIONS.items() for one in dataclasses.fields(record)),
]


@functools.cache
def open_schema() -> DictConfig:
    """Return `Config` as a typed config. It is open at the top, for keys that the user's configs refer to."""
    schema = OmegaConf.structured(Config)
    OmegaConf.set_struct(schema, False)
    return schema
