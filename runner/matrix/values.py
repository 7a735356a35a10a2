"""Validating config values. A rule returns the normalized value, or raises an error that says what to type."""

import json
import math
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.records.axes import MODEL_PATH_KEYS, spelled
from runner.records.errors import UserError, suggest
from runner.records.locks import PACKAGE_NAME, VERSION, canonical
from runner.records.parts import FILE_OPTIONS, FUNCTION_OPTIONS, GIVEN, NO_LABELS, split_reference
from runner.records.setup import AXES, CURRENT, LOCAL

Rule = Callable[[str, Any], Any]

AMOUNTS = ("limit.latency_ms", "limit.memory_mb", "limit.time_s")
CHOICES = {
    **{key: axis.choices for key, axis in AXES.items() if axis.choices},
    "task.optimizer": ("sgd", "momentum", "adam", "adamw", "rmsprop"),
    "goal": ("latency", "throughput", "batch"),
    "task.cache": ("dynamic", "static"),
    "model.output": ("classes", "embedding", "values"),
    "mode.compile_mode": ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"),
    "measure.start": ("auto", "fork", "spawn"),
}
ALIASES = {
    "fp32": "float32",
    "fp16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "contiguous_format": "contiguous",
    "flash_attention": "flash",
    "efficient_attention": "efficient",
    "mem_efficient": "efficient",
    "cudnn_attention": "cudnn",
}
DIMENSION_NAMES = {"dim0": "batch", "dim1": "length"}


def clean(key: str, value: Any) -> Any:
    if value == "???":
        raise UserError(f"{key} needs a value. Add {key}=... to the command; docs/axes.md says what it takes.")
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise UserError(f"{key}={value} cannot be stored: it is not a finite number, text, list or mapping.") from None
    rule = RULES.get(key)
    return value if rule is None or (value is None and key in OPTIONAL) else rule(key, value)


def _choice(key: str, value: Any) -> str:
    word = str(value).lower().removeprefix("torch.")
    word = ALIASES.get(word, word)
    if word not in CHOICES[key]:
        raise UserError(f"{key}={value} does not exist. {suggest(value, CHOICES[key])}")
    return word


def _integer(least: int, default: Any = None, most: int = 2**62) -> Rule:
    word = default if str(default).isalpha() and default is not None else None

    def rule(key: str, value: Any) -> int | str:
        if word and str(value).lower() == word:
            return word
        if not re.fullmatch(r"-?\d+", str(value)) or not least <= int(value) <= most:
            examples = ", ".join([*([word] if word else []), str(least), str(least + 1)])
            raise UserError(f"{key}={value} is not valid: it takes a whole number from {least} up ({examples}, ...).")
        return int(value)

    return rule


def _positive(below: float = math.inf) -> Rule:
    def rule(key: str, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < below:
            limit = f" and below {below:g} (0.02 means 2%)" if below < math.inf else ""
            raise UserError(f"{key}={value} is not valid: it takes a number above 0{limit}.")
        return float(value)

    return rule


def _limit(key: str, value: Any) -> float:
    if value < 0:
        raise UserError(f"{key}={value} is not valid: it takes a number from 0 up (0.01 means 1%).")
    return float(value)


def _flag(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UserError(f"{key}={value} is not valid: it takes true or false.")
    return value


def _switch(key: str, value: Any) -> bool | str:
    words: dict[str, bool | str] = {"auto": "auto", "true": True, "false": False}
    if str(value).lower() not in words:
        raise UserError(f"{key}={value} is not valid: it takes auto, true or false.")
    return words[str(value).lower()]


def _device(key: str, value: Any) -> str:
    device = str(value).lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", device):
        nearest = "cuda" if device == "gpu" else device
        raise UserError(f"{key}={value} does not exist. {suggest(nearest, ['auto', 'cpu', 'cuda', 'cuda:N', 'mps'])}")
    return device


def _shape(key: str, value: Any) -> list[int]:
    sizes = value if isinstance(value, list) else re.split(r"\s*[x×,]\s*", str(value).lower().strip("()[], "))
    if isinstance(value, int) or not all(str(size).isdecimal() and int(size) > 0 for size in sizes):
        raise UserError(
            f"{key}={value} is not a shape. Give positive sizes in brackets, without the batch dimension: "
            f"'{key}=[3,224,224]' or '{key}=[16]'. Bare commas would sweep over the numbers."
        )
    return [int(size) for size in sizes]


def _sizes(key: str, value: Any) -> dict[str, list[int]] | None:
    if not isinstance(value, dict):
        raise UserError(f"{key}={value} is not valid. Give a range for each dimension, as in '{key}.batch=[1,64]'.")
    ranges: dict[str, list[int]] = {}
    for typed, ends in value.items():
        name = DIMENSION_NAMES.get(str(typed).lower(), str(typed).lower())
        if not re.fullmatch(r"batch|length|dim[1-9]\d*", name):
            raise UserError(f"There is no key {key}.{typed}. {suggest(typed, ['batch', 'length', 'dim2', 'dim3'])}")
        if name in ranges:
            raise UserError(f"{key} gives the {name} twice: dim0 is the batch, and dim1 the length. Leave one out.")
        if ends is not None:
            ranges[name] = _range(f"{key}.{typed}", ends)
    return dict(sorted(ranges.items())) or None


def _range(key: str, value: Any) -> list[int]:
    if not isinstance(value, list) or [type(end) for end in value] != [int, int] or not 1 <= value[0] <= value[1]:
        raise UserError(
            f"{key}={spelled(value)} is not a range. Give the least size and then the most, from 1 up, in brackets: "
            f"'{key}=[1,64]'."
        )
    return value


def _text_column(key: str, value: Any) -> str | list[str]:
    names = value if isinstance(value, list) else [value]
    if len(names) not in (1, 2) or not all(map(_is_name, names)):
        raise UserError(f"{key}={spelled(value)} is not valid: it takes a column's name, or two: '{key}=[query,text]'.")
    return list(map(str, names)) if len(names) == 2 else str(names[0])


def _label_column(key: str, value: Any) -> str:
    if not _is_name(value):
        raise UserError(f"{key}={spelled(value)} is not valid: it takes one column's name, or {NO_LABELS}.")
    return NO_LABELS if str(value).lower() == NO_LABELS else str(value)


def _is_name(value: Any) -> bool:
    return isinstance(value, str | int) and bool(str(value).strip())


def _dataset(key: str, value: Any) -> str:
    if not value:
        raise UserError(f"{key} is empty. Give a file of texts or a folder of images.")
    return _file(key, value, or_folder=True)


def _file(key: str, value: Any, or_folder: bool = False) -> str:
    path = Path(os.path.abspath(os.path.expanduser(str(value))))  # noqa: PTH100, PTH111  without `..`; no error on `~name`
    if not (path.is_file() or (or_folder and path.is_dir())):
        beside = [file.name for file in path.parent.glob(f"*{path.suffix}")] if path.parent.is_dir() else []
        kind = "file or folder" if or_folder else "file"
        raise UserError(f"{key}: there is no {kind} {path}. {suggest(path.name, sorted(beside))}".strip())
    return str(path)


def _function(key: str, value: Any) -> str:
    place, name = split_reference(str(value))
    if not place or not all(word.isidentifier() for word in name.split(".")):
        example = f"{value}:NAME" if str(value).endswith(".py") else "path/to/file.py:name or package.module:name"
        raise UserError(f"{key}={value} does not name a function or class. Type {key}={example}.")
    if place.endswith(".py"):
        return f"{_file(key, place)}:{name}"
    if not all(word.isidentifier() for word in place.split(".")):
        raise UserError(f"{key}={value}: {place} is neither a .py file nor a module. Did you mean {place}.py:{name}?")
    return f"{place}:{name}"


def _mode_code(key: str, value: Any) -> str:
    return str(value) if str(value).isidentifier() else _function(key, value)


def _task_function(key: str, value: Any) -> str:
    if value == GIVEN:
        return value
    is_choice = key in CHOICES and ":" not in str(value) and not str(value).endswith(".py")
    return _choice(key, value) if is_choice else _function(key, value)


def _which_optimizer(key: str, value: Any) -> int | str:
    return "none" if str(value).lower() == "none" else _integer(1, "auto")(key, value)


def _labels(key: str, value: Any) -> str | list[str]:
    if isinstance(value, list) and len(value) > 1:
        return [str(label).lower() if isinstance(label, bool) else str(label) for label in value]
    if value not in ("from_0", "from_1"):
        raise UserError(
            f"{key}={value} is not valid: it takes from_0, from_1, or a label for each class, as in [-1,1]."
        )
    return value


def _method(key: str, value: Any) -> str:
    if not str(value).isidentifier():
        raise UserError(f"{key}={value} is not valid: it takes the name of a method of the model, such as encode.")
    return str(value)


def _submodules(key: str, value: Any) -> str | list[str] | None:
    names = [str(name) for name in (value if isinstance(value, list) else [value])]
    if value in (None, [], [""]):
        return None
    if not all(re.fullmatch(r"[\w*-]+(\.[\w*-]+)*", name) for name in names):
        raise UserError(f"{key}={value} is not valid: it takes submodules, as in encoder, [head,body] or 'layers.*'.")
    return names if len(names) > 1 else names[0]


def _interpreter(key: str, value: Any) -> str:
    if value == CURRENT:
        return value
    # Not resolved: a virtual environment's python is a link to one that lacks its packages.
    found = shutil.which(os.path.expanduser(value))  # noqa: PTH111
    if found is None:
        raise UserError(f"{key}={value} is not a program. Give an interpreter's path, such as .venv/bin/python.")
    return str(Path(found).absolute())


def _version(key: str, value: Any) -> str:
    if isinstance(value, float):  # from a YAML file
        raise UserError(f"{key}={value} was read as a number, in which 2.10 is 2.1. Put the version in quotes.")
    version = str(value).lower().removeprefix("==").removeprefix("v")
    if version != CURRENT and not VERSION.fullmatch(version):
        raise UserError(f"{key}={value} is not valid: it takes {CURRENT}, or a version such as 2.11.0 or 2.11.")
    return version


def _packages(key: str, value: Any) -> dict[str, str]:
    for name in _mapping(key, value):
        if not PACKAGE_NAME.fullmatch(str(name)):
            raise UserError(
                f"{key}.{name} names no package. Type its name as pip takes it: +{key}.transformers=4.57.6."
            )
        if name in ("torch", "python"):
            raise UserError(f"{name} has a key of its own. Type {name}=... in place of {key}.{name}.")
    return {canonical(name): _version(f"{key}.{name}", version) for name, version in value.items()}


def _host(key: str, value: Any) -> str:
    if not re.fullmatch(r"[\w\[][\w.@:/%\[\]-]*", str(value)):
        raise UserError(f"{key}={value} is not valid: it takes {LOCAL}, or a destination of ssh, such as ml@gpu-box.")
    return str(value)


def _mapping(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UserError(f"{key}={value} is not valid. Set each argument by name: +{key}.depth=4.")
    return value


OPTIONAL = {"model.input_shape", "mode.dynamic", "limit.error", "limit.metric_drop", "limit.kl"}  # these may be null
OPTIONAL |= {*AMOUNTS, "model.method", "task.function", "task.clip", "task.train", "task.workers"}
OPTIONAL |= {"model.text_column", "model.label_column", "model.eval_rows", "model.sizes", "ranks"}
OPTIONAL |= {"model.labels", "model.output"}
OPTIONAL |= set(MODEL_PATH_KEYS) - {"model.factory", "model.function", "model.path"}
RULES: dict[str, Rule] = {
    **dict.fromkeys(CHOICES, _choice),
    **dict.fromkeys(["task.samples", "model.sequence_length", "measure.templates"], _integer(1)),
    **dict.fromkeys(["measure.max_sets", "measure.min_rounds", "measure.warmup_calls"], _integer(1)),
    **dict.fromkeys(["measure.timeout_s", "measure.budget_s", "measure.warmup_s", "task.lr"], _positive()),
    **dict.fromkeys(["measure.set_ms", "measure.turn_ms"], _positive()),
    **dict.fromkeys(["mode.reload", "mode.fullgraph", "mode.dynamic", "mode.lossy", "model.pretrained"], _flag),
    **dict.fromkeys(["limit.error", "limit.metric_drop", "limit.kl"], _limit),
    **{f"model.{option}": _function for option in FUNCTION_OPTIONS},
    **{f"model.{option}": _file for option in FILE_OPTIONS},
    **{key: _integer(axis.least, axis.default) for key, axis in AXES.items() if axis.least is not None},
    **{key: _switch for key, axis in AXES.items() if axis.is_switch},
    **dict.fromkeys([*AMOUNTS], _positive()),
    "mode.freezing": _flag,
    **dict.fromkeys(["apply_to", "keep_float"], _submodules),
    "seed": _integer(0),
    "device": _device,
    "python": _interpreter,
    "torch": _version,
    "packages": _packages,
    "host": _host,
    "measure.margin": _positive(below=1),
    "measure.min_sets": _integer(2),
    "mode.prepare": _mode_code,
    "model.image_size": _integer(2),
    "model.input_shape": _shape,
    "model.method": _method,
    "model.dataset": _dataset,
    "model.text_column": _text_column,
    "model.label_column": _label_column,
    "model.labels": _labels,
    "model.eval_rows": _integer(1),
    "model.sizes": _sizes,
    "task.accumulate": _integer(1),
    "task.clip": _positive(),
    "task.workers": _integer(0),
    "task.which_optimizer": _which_optimizer,
    "task.new_tokens": _integer(2),
    **dict.fromkeys(["task.fused", "task.persistent", "task.train", "task.find_unused", "task.protect"], _flag),
    **dict.fromkeys(["task.function", "task.optimizer"], _task_function),
    **dict.fromkeys(["model.kwargs", "model.input_kwargs", "model.data_kwargs", "task.kwargs"], _mapping),
}
