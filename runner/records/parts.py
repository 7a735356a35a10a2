"""A cell's model, mode and task. Other code tests their properties, never their names."""

import glob
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

# Model options that name a function, as `file.py:name` or `module:name`, and those that name a data file.
FUNCTION_OPTIONS = ("factory", "function", "script", "inputs", "targets", "data", "loss", "metric")
FILE_OPTIONS = ("checkpoint", "path")
PLACE_OPTIONS = (*FILE_OPTIONS, "dataset")  # a dataset may be a folder, and is never copied or moved
TASK_FUNCTION_OPTIONS = ("function", "optimizer")
# Model options that every source of models takes. They are applied after the model is loaded.
SHARED_OPTIONS = (
    *("inputs", "targets", "input_kwargs", "data", "data_kwargs", "loss", "metric", "method"),
    *("dataset", "text_column", "label_column", "labels", "output", "eval_rows", "sizes"),
)
NO_LABELS = "none"  # as model.label_column
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"),
)
SOUND_SUFFIXES = (
    ".wav",
    ".flac",
    ".mp3",
    ".ogg",
    ".oga",
    ".opus",
    ".m4a",
    ".aac",
    ".aif",
    ".aiff",
    ".wma",
    ".webm",
    ".mp4",
)
TRANSCRIPT_SUFFIXES = (".txt", ".csv", ".jsonl")
GIVEN = "given"  # in place of a task's function: the one that was passed to `runner.sweep`


@dataclass(frozen=True)
class Part:
    name: str
    code: str  # a file of the runner, or the user's `file.py:name`
    options: dict[str, Any] = field(default_factory=dict)  # its keyword arguments

    @property
    def built_in(self) -> bool:
        return self.code.isidentifier()

    @property
    def functions(self) -> dict[str, str]:
        """The options of a model or task that name the user's code."""
        named = ((key, self.options.get(key)) for key in (*FUNCTION_OPTIONS, *TASK_FUNCTION_OPTIONS))
        return {key: value for key, value in named if isinstance(value, str) and ":" in value}


@dataclass(frozen=True)
class Model(Part):
    @property
    def is_program(self) -> bool:
        """True for a saved TorchScript or exported program, which has no Python code."""
        return self.code == "saved"

    @property
    def is_live(self) -> bool:
        """True for a module that was passed to `runner.sweep`."""
        return self.code == "live"

    @property
    def workload(self) -> str:
        """The package in `runner.workloads` that runs it."""
        return "script" if self.code == "script" else "task"

    @property
    def is_user_code(self) -> bool:
        return self.is_live or self.code in ("custom", "function", "script")

    @property
    def has_preprocessing(self) -> bool:
        """True if the model's library has a tokenizer or image transforms for it, which `model.dataset` needs."""
        return self.code in ("hf", "timm", "torchvision")

    @property
    def own_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.options.items() if key not in SHARED_OPTIONS}

    @property
    def definition(self) -> str | None:
        """The reference to the user's factory, function or script, if the model has one."""
        return self.options.get("factory") or self.options.get("function") or self.options.get("script")

    @property
    def title(self) -> str:
        if self.workload == "script":
            return str(self.options["place"])
        if self.name in ("custom", "function", "saved"):
            return PurePath(self.definition or self.options["path"]).name
        return str(self.options.get("name") or self.name)


@dataclass(frozen=True)
class Traits:
    """What the runner knows of a built-in mode, from `traits` in its config file."""

    packages: list[str] = field(default_factory=list)  # what the mode's extra installs; the first is its runtime
    applies: list[str] = field(default_factory=list)  # axes that its class takes, and applies by itself
    own_kernels: bool = False  # the mode runs none of torch's kernels
    own_loop: bool = False  # it replaces the whole of `generate`, and does nothing else
    quantizes: list[str] = field(default_factory=list)  # the values of `quantize` that such a mode has
    in_place: bool = False  # it runs the module's own Python code, with whatever has been added to that
    inductor: bool = False
    own_guards: bool = False  # it notices another size by itself, and compiles again
    search_order: int | None = None  # None if `best` tries it only when asked
    cannot: list[str] = field(default_factory=list)  # tasks for which `best` skips it: `train`, `generate`
    for_short_steps: bool = False  # it saves only Python's part of a step under Inductor


@dataclass(frozen=True)
class Mode(Part):
    torchscript: bool = False  # bailout_depth applies
    compiles: bool = False  # the first replicate fills a cache that the later ones use
    own_random_numbers: bool = True  # the same seed need not give eager's dropout masks
    lossy: bool = False  # a difference from eager is a deviation, not a fault
    traits: Traits = field(default_factory=Traits)

    @property
    def is_eager(self) -> bool:
        return self.code == EAGER.code

    @property
    def uses_inductor(self) -> bool:
        return self.traits.inductor and self.options.get("backend", "inductor") == "inductor"

    @property
    def replaces_torchscript(self) -> bool:
        return self.built_in and not self.is_eager and not self.torchscript


EAGER = Mode("eager", "eager", own_random_numbers=False, traits=Traits(in_place=True, search_order=0))


def split_reference(reference: str) -> tuple[str, str]:
    """`net.py:build` as (`net.py`, `build`)."""
    place, _, name = reference.rpartition(":")
    return place, name


def names_in(folder: PurePath, suffixes: tuple[str, ...]) -> list[str]:
    """Some files of a dataset's folder, as sorted relative paths. Hidden ones and macOS's copies are left out."""
    names = glob.iglob("**/*", root_dir=folder, recursive=True)  # noqa: PTH207  it follows links and skips hidden names
    return sorted(name for name in names if name.lower().endswith(suffixes) and "__MACOSX" not in name)
