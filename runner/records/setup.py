"""What to measure in one cell. The fields of `Setup` define all the axes."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from runner.records.parts import Mode, Model, Part

CURRENT = "current"  # the interpreter, or the version of a package, that the command was started with
ORIGINAL = "original"
LOCAL = "local"
WORKING_TREE = "working"
LONG_STEP_MS = 500
STEPS_IN_AN_AMPLE_LIMIT = 300


@dataclass(frozen=True)
class Axis:
    """The traits of an axis. The schema, validation, cell names, titles, MLflow keys and `--help` derive from them."""

    help: str
    default: Any = None  # in a config
    is_way: bool = True  # its values are compared within a group; otherwise each makes a group of its own
    choices: tuple[str, ...] = ()
    least: int | None = None  # accepts integers from this one up, and the default if that is a word such as `auto`
    is_text: bool = False  # any text, which Hydra must not read as a number
    is_lossy: bool = False  # any value but the default and `lossless` changes the results
    lossless: tuple[Any, ...] = ()
    is_switch: bool = False  # takes true, false or the default
    applies: Callable[["Setup"], bool] = lambda setup: True
    goes_with: str = ""  # in words, where it applies
    setting: str | None = None  # the class in `ways/settings` that applies its other value, if that takes no argument
    redraws: bool = False  # another value may give other dropout masks from the same seed
    for_convolutions: Any = None  # a value that can make convolutions faster, and does nothing else
    is_bare: bool = False  # a cell's name shows the value without the key
    in_title: str | None = "{key}={value}"  # how a group's title shows a shared value other than the default
    in_mlflow_key: bool = True


def _axis(help: str, default: Any, **traits: Any) -> Any:
    """A field of `Setup`. `stored` is its value where the axis does not apply, and in sweeps older than the axis."""
    return field(default=traits.pop("stored", default), metadata={"axis": Axis(help, default, **traits)})


def _first_axis(help: str, default: Any = None, **traits: Any) -> Any:
    """An axis of the first release, whose titles and MLflow keys are fixed."""
    return _axis(help, default, **{"in_title": None, "in_mlflow_key": False} | traits)


@dataclass(frozen=True)
class Effort:
    """How hard to measure. docs/method.md explains each field."""

    margin: float = 0.02
    timeout_s: float = 600
    templates: int = 6
    min_sets: int = 6
    max_sets: int = 48
    budget_s: float = 7
    set_ms: float = 150
    turn_ms: float = 25
    warmup_s: float = 3
    min_rounds: int = 6
    warmup_calls: int = 3
    start: str = "auto"
    allow_nonfinite: bool = False
    overtime: bool = True
    side_by_side: bool = True


@dataclass(frozen=True)
class Limits:
    """How far a cell's results may be from the baseline's before it is wrong; and what `best` must keep to."""

    error: float | None = None
    metric_drop: float | None = None
    kl: float | None = None  # of a language model's next token, in nats
    latency_ms: float | None = None  # on p99
    memory_mb: float | None = None
    time_s: float | None = None  # for the whole command

    @property
    def allows_loss(self) -> bool:
        return self.error is not None or self.on_metric is not None

    @property
    def on_metric(self) -> float | None:
        """The bound on an evaluation's drop. At most one of the two is set."""
        return self.metric_drop if self.kl is None else self.kl

    @property
    def metric_key(self) -> str:
        return "limit.metric_drop" if self.kl is None else "limit.kl"

    def is_tight_for(self, step_ms: float) -> bool:
        """Whether the time limit holds so few steps that each must be spent on the answer."""
        return self.time_s is not None and step_ms > max(LONG_STEP_MS, 1000 * self.time_s / STEPS_IN_AN_AMPLE_LIMIT)


def as_list(submodules: str | list[str] | None) -> list[str]:
    """The names in a value of `apply_to` or `keep_float`."""
    return [submodules] if isinstance(submodules, str) else submodules or []


REQUIRED = dataclasses.MISSING


@dataclass(frozen=True, kw_only=True)
class Setup:
    model: Model = _first_axis("what to measure", stored=REQUIRED, is_way=False, is_bare=True)
    batch_size: int = _first_axis(
        "rows in a step", "${model.default.batch_size}", stored=REQUIRED, is_way=False, least=1
    )
    task: Part = _first_axis("what one step is", stored=REQUIRED, is_way=False, is_bare=True)
    shapes: str = _first_axis("whether the batch size changes", "fixed", is_way=False, choices=("fixed", "varying"))
    device: str = _first_axis("cpu, cuda, cuda:N or mps", "auto", is_way=False)
    host: str = _axis("local, or a machine that ssh reaches", LOCAL, is_way=False, is_text=True, in_title=None)
    mode: Mode = _first_axis("how to run the model", stored=REQUIRED, is_bare=True, redraws=True)
    requires_grad: str = _first_axis("what needs gradients, by task", "auto", stored=REQUIRED, is_bare=True)
    bailout_depth: int | str | None = _first_axis(
        "of TorchScript's optimizer",
        "default",
        stored=None,
        least=0,
        applies=lambda setup: setup.mode.torchscript,
        goes_with="a mode of TorchScript, such as mode=trace",
    )
    precision: str = _axis(
        "of autocast",
        "float32",
        choices=("float32", "bfloat16", "float16"),
        is_lossy=True,
        is_bare=True,
        in_title=None,
        redraws=True,
    )
    memory_format: str = _axis(
        "of 4-dimensional tensors",
        "contiguous",
        choices=("contiguous", "channels_last"),
        is_bare=True,
        in_title=None,
        setting="ChannelsLast",
        redraws=True,
        for_convolutions="channels_last",
    )
    dtype: str = _axis(
        "that weights and inputs are cast to", "auto", choices=("auto", "float32", "bfloat16", "float16"), is_lossy=True
    )
    quantize: str = _axis(
        "linear layers, by torchao or by the mode's own runtime, whose int8_static takes convolutions too",
        "none",
        choices=("none", "int8", "int8_weights", "int8_static", "int4"),
        is_lossy=True,
    )
    attention: str = _axis(
        "its implementation, or torch's kernel",
        "auto",
        choices=("auto", "eager", "sdpa", "math", "flash", "efficient", "cudnn"),
        redraws=True,
    )
    tf32: bool | str = _axis(
        "TF32 on CUDA (auto, true, false)", "auto", is_switch=True, is_lossy=True, lossless=(False,)
    )
    cudnn_benchmark: bool | str = _axis("cuDNN tries its algorithms (auto, true, false)", "auto", is_switch=True)
    apply_to: str | list[str] | None = _axis(
        "the submodules that get the mode and the lossy settings: encoder, [a,b] or 'layers.*'",
        None,
        applies=lambda setup: not setup.mode.is_eager or setup.has_lossy_layers,
        goes_with="a mode other than eager, or with precision, dtype or quantize",
        redraws=True,
    )
    keep_float: str | list[str] | None = _axis(
        "the submodules that the lossy settings leave alone: [blocks.3]",
        None,
        applies=lambda setup: setup.has_lossy_layers,
        goes_with="precision, dtype or quantize",
    )
    checkpointing: str = _axis(
        "blocks computes each repeated block again in backward, to save memory",
        "none",
        choices=("none", "blocks"),
        setting="Checkpointing",
    )
    threads: int | str = _first_axis("that torch uses on the CPU", "auto", least=1)
    instances: int = _axis("copies of an inference cell that work at once, each on cores of its own", 1, least=1)
    ranks: int | None = _axis("training processes under torch.distributed, each with batch_size rows", None, least=1)
    allocator: str = _axis(
        "steady makes glibc's malloc keep its memory",
        "auto",
        stored="system",
        choices=("auto", "steady", "system"),
        in_mlflow_key=False,
    )
    label: str = _axis(
        "text with no effect: label=a,b compares a cell with itself", "", is_text=True, is_bare=True, in_title=None
    )
    python: str = _first_axis(
        "the path of another interpreter, with its own torch", CURRENT, is_text=True, redraws=True
    )
    torch: str = _axis(
        "current, or a version, for which an environment is built; +packages.NAME does that for any other package",
        CURRENT,
        is_text=True,
        redraws=True,
        in_title=None,
    )
    environment: str = _axis(
        "in reproduce, original builds the sweep's own Python and packages",
        CURRENT,
        choices=(CURRENT, ORIGINAL),
        is_bare=True,
        redraws=True,
    )
    revision: str = _first_axis(
        "a git revision of your model's repository: revision=main,HEAD compares two",
        WORKING_TREE,
        is_text=True,
        redraws=True,
    )

    packages: dict[str, str] = field(default_factory=dict)  # by name, `current` or a version
    lock: str = ""  # under environment=original, the id of the lock to build it from
    machine: str = ""  # the user's name for it
    seed: int = 0
    goal: str = "latency"  # of `best`
    as_shipped: bool = False  # a candidate of `best`: what is timed is what `load` gives, with every guard
    layers: bool = False
    explain: bool = False
    profile: bool = False
    measure: Effort
    limit: Limits = field(default_factory=Limits)
    import_paths: list[str] = field(default_factory=list)  # where the user's own modules are
    origin: str = ""  # tells the user's model from another of the same name, wherever it is checked out

    def changed(self, **values: Any) -> "Setup":
        """A copy with these values. Axes that then do not apply are reset."""
        setup = dataclasses.replace(self, **values)
        return dataclasses.replace(setup, **{key: STORED[key] for key, axis in AXES.items() if not axis.applies(setup)})

    def with_values(self, values: dict[str, Any]) -> "Setup":
        """The same, by the keys that a user types: `threads`, or an option such as `task.fused`."""
        setup = self
        for key, value in values.items():
            name, _, option = key.partition(".")
            if option:
                part = getattr(setup, name)
                value = dataclasses.replace(part, options=part.options | {option: value})
            setup = setup.changed(**{name: value})
        return setup

    @property
    def non_default_axes(self) -> dict[str, Axis]:
        return {key: axis for key, axis in AXES.items() if getattr(self, key) not in (axis.default, STORED[key])}

    @property
    def lossy_axes(self) -> dict[str, Any]:
        """The axes that have a lossy value in this cell, each with its lossless default."""
        axes = self.non_default_axes.items()
        return {key: axis.default for key, axis in axes if axis.is_lossy and getattr(self, key) not in axis.lossless}

    @property
    def lossless(self) -> "Setup":
        """The same cell with every lossy setting off."""
        return self.changed(**self.lossy_axes)

    @property
    def program(self) -> tuple[object, ...]:
        """A key that is equal for cells that run the same code on the same weights and inputs."""
        return self.model, self.task, self.batch_size, self.shapes, self.seed, self.revision, self.interpreter

    @property
    def versions(self) -> dict[str, str]:
        """The packages that must have another version than the current one."""
        asked = {"torch": self.torch} | self.packages
        return {name: version for name, version in sorted(asked.items()) if version != CURRENT}

    @property
    def interpreter(self) -> str:
        """A key that is equal for cells that run under one Python with the same packages."""
        if self.host == LOCAL and not self.versions and not self.lock:
            return self.python
        return json.dumps([self.host, self.python, self.versions, self.lock])

    def spares_steps_of(self, step_ms: float) -> bool:
        """Whether to take only the steps that the answer needs: in a search of long ones, or under a tight limit."""
        return (self.as_shipped and step_ms > LONG_STEP_MS) or self.limit.is_tight_for(step_ms)

    @property
    def new_tokens(self) -> int | None:
        """That a step generates for each row."""
        return self.task.options["new_tokens"] if self.task.code == "generate" else None

    @property
    def processes(self) -> int:
        """The number of processes in one replicate."""
        return self.ranks or self.instances

    @property
    def is_lossy(self) -> bool:
        return self.mode.lossy or bool(self.lossy_axes)

    @property
    def has_lossy_layers(self) -> bool:
        """Whether the cell has a lossy setting that can apply to some modules and not to others."""
        return bool(self.lossy_axes.keys() - {"tf32"})

    @property
    def approximates(self) -> bool:
        """Whether the cell is expected to differ from eager in the same settings, since eager has no equivalent."""
        return self.mode.lossy or bool(self.approximated_axes)

    @property
    def approximated_axes(self) -> dict[str, Any]:
        """The lossy axes that have no equivalent in eager, each with its lossless default."""
        own = {"quantize", *self.mode.traits.applies} - {"tf32"}
        return {key: default for key, default in self.lossy_axes.items() if key in own}

    @property
    def quantizes_by_torchao(self) -> bool:
        return self.quantize != "none" and "quantize" not in self.mode.traits.applies

    @property
    def depends_on_its_batch(self) -> bool:
        """A graph's dynamic int8 takes one range for all rows and their padding. The others take one a token."""
        return self.quantize == "int8" and not self.quantizes_by_torchao and not self.mode.traits.own_loop

    @property
    def is_calibrated(self) -> bool:
        return self.quantize == "int8_static"

    @property
    def is_inference(self) -> bool:
        return self.requires_grad in ("no_grad", "inference_mode")

    @property
    def is_as_written(self) -> bool:
        """Whether the cell is its own eager reference, so that no way can be at fault for an error."""
        return self.mode.is_eager and not self.approximates and self.checkpointing == "none"

    @property
    def is_plain_python(self) -> bool:
        """Whether the model runs module by module, as it is written."""
        return self.mode.is_eager and not self.model.is_program and self.quantize == "none"

    @property
    def runs_own_code(self) -> bool:
        """Whether any of the user's code runs in the cell."""
        return self.model.is_user_code or not self.mode.built_in or bool(self.task.functions)


AXES: dict[str, Axis] = {one.name: one.metadata["axis"] for one in dataclasses.fields(Setup) if one.metadata}
STORED: dict[str, Any] = {one.name: one.default for one in dataclasses.fields(Setup)}
FOR_CONVOLUTIONS = {key: axis.for_convolutions for key, axis in AXES.items() if axis.for_convolutions}
