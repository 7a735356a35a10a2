"""Which keys change the work, and which only the way of doing it."""

from typing import Any

from runner.records.setup import Setup

WORK_AXES = ("model", "batch_size", "task", "shapes", "device")
WAY_AXES = (
    *("mode", "mode.reload", "requires_grad", "bailout_depth", "precision", "memory_format"),
    *("threads", "label", "python", "revision"),
)


def value_of(setup: Setup, key: str) -> Any:
    first, *rest = key.split(".")
    value = getattr(setup, first, None)
    if hasattr(value, "options"):
        value = value.options if rest else value.name  # type: ignore[union-attr]
    for word in rest:
        value = value.get(word) if isinstance(value, dict) else getattr(value, word, None)
    return value


def is_way(key: str) -> bool:
    return key in WAY_AXES or key.startswith("mode.")
