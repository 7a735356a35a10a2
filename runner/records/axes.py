"""Looking up a config key, which is an axis of `Setup` or an option of its model, mode or task."""

import json
import re
from typing import Any

from runner.records.parts import FUNCTION_OPTIONS, PLACE_OPTIONS, TASK_FUNCTION_OPTIONS, Part
from runner.records.setup import AXES, Setup

PARTS = ("model", "mode", "task")
WORK_AXES = tuple(key for key, axis in AXES.items() if not axis.is_way)
WAY_AXES = ("mode", "mode.reload", *(key for key, axis in AXES.items() if axis.is_way and key != "mode"))
MODEL_PATH_KEYS = tuple(f"model.{option}" for option in (*FUNCTION_OPTIONS, *PLACE_OPTIONS))
PATH_KEYS = (*MODEL_PATH_KEYS, *(f"task.{option}" for option in TASK_FUNCTION_OPTIONS))
# Besides all the options of a mode.
WAY_OPTIONS = ("model.function", "task.fused", "task.cache", "task.workers", "task.persistent")
ARGUMENT_KEYS = ("model.kwargs", "model.input_kwargs", "model.data_kwargs", "mode.kwargs", "task.kwargs")


def value_of(setup: Setup, key: str) -> Any:
    first, *rest = key.split(".")
    value = getattr(setup, first, None)
    if isinstance(value, Part):
        value = value.options if rest else value.name
    for word in rest:
        value = value.get(word) if isinstance(value, dict) else getattr(value, word, None)
    return value


def is_way(key: str) -> bool:
    return key in WAY_AXES or key in WAY_OPTIONS or key.startswith(("mode.", "task.args.", "packages."))


def is_version(key: str) -> bool:
    """Whether the key chooses between versions of the code or of what it runs on."""
    return key in ("revision", "python", "torch", "environment") or key.startswith("packages.")


def applies(setup: Setup, key: str) -> bool:
    """Whether the key has any effect in this cell. An option whose value is null still applies."""
    part, _, option = key.partition(".")
    if part in PARTS and option:
        options = getattr(setup, part).options
        return option.partition(".")[0] in options or option in options.get("kwargs", {})
    return key not in AXES or AXES[key].applies(setup)


def spelled(value: Any) -> str:
    """Format a value as it is typed on the command line."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def in_a_name(key: str, value: Any) -> str:
    """A key's value as a cell's name has it, such as `batch_size=8`."""
    prefix = name_prefix(key)
    return f'{prefix}""' if prefix and value == "" else prefix + spelled(value)


def name_prefix(key: str) -> str:
    """The text before the key's value in a cell's name, such as `batch_size=`."""
    if key in ("model.name", "model.function") or (key in AXES and AXES[key].is_bare):
        return ""
    return re.sub(r"^((model|mode|task|packages)\.)?((input_|data_)?kwargs\.|(?<=task\.)args\.)?", "", key) + "="
