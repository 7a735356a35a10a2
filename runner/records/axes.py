"""Which keys change the work, and which only the way of doing it."""

from typing import Any

from runner.records.setup import Setup

WORK_AXES = ("model", "batch_size", "task", "shapes", "device")
WAY_AXES = (
    *("mode", "mode.reload", "requires_grad", "bailout_depth", "precision", "memory_format"),
    *("threads", "allocator", "label", "python", "revision"),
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


def applies(setup: Setup, key: str) -> bool:
    """Whether a key means anything for this cell. An option may apply and be null."""
    part, _, option = key.partition(".")
    if part in ("model", "mode", "task") and option:
        options = getattr(setup, part).options
        return option.partition(".")[0] in options or option in options.get("kwargs", {})
    return key != "bailout_depth" or setup.mode.torchscript
