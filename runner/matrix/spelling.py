"""Overrides as people type them, rewritten into what Hydra's grammar takes."""

import re
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from runner.matrix.shipped import CONF
from runner.records.axes import PARTS
from runner.records.parts import FILE_OPTIONS, FUNCTION_OPTIONS
from runner.records.setup import AXES

OVERRIDE = re.compile(r"(?P<prefix>\+{0,2})(?P<key>[\w.@/-]+)=(?P<value>.*)", re.DOTALL)
QUOTES = ("'", '"')
WORD = re.compile(r""",(\s*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")\s*(?=,|$)|[^,]*)""")
SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle)\(.*\)")

# Unquoted, `HEAD~1` and `modèle.py` are lexer errors, and `12e4567` is infinity.
SWEEPABLE_TEXT_KEYS = {
    *(key for key, axis in AXES.items() if axis.is_text),
    "model.name",
    *(f"model.{option}" for option in (*FUNCTION_OPTIONS, *FILE_OPTIONS)),
}
SINGLE_TEXT_KEYS = {"tracking.uri", "tracking.experiment", "hydra.sweep.dir"}


def key_of(argument: str) -> str | None:
    match = OVERRIDE.fullmatch(argument)
    return match["key"] if match and not argument.startswith("-") else None


def respell(argument: str) -> str:
    match = OVERRIDE.fullmatch(argument)
    if match is None or argument.startswith("-"):
        return argument
    prefix, key, value = match.groups()
    if key.startswith(tuple(f"{part}." for part in PARTS)):
        # Hydra first applies it to the default model or mode, which may lack the key. The sweeper checks it.
        prefix = "++"
    elif key.startswith("hydra.sweeper.params."):
        return f"++{key}={value if value.startswith(('[', *QUOTES)) else literal(value)}"
    return f"{prefix}{key}={_respell_value(key, value)}"


def literal(value: Any) -> str:
    """A Python value in Hydra's grammar."""
    if isinstance(value, str):
        return QuotedString(value, Quote.single).with_quotes()
    if isinstance(value, list | tuple):
        return f"[{','.join(map(literal, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{key}:{literal(item)}' for key, item in value.items())}}}"
    return "null" if value is None else str(value).lower()


def as_override(key: str, values: Any) -> str:
    """One entry of `hydra.sweeper.params`, whose values are a comma string or a list."""
    if isinstance(values, str):
        return respell(f"{key}={values}")
    if not isinstance(values, list) or _is_one_list(key.lstrip("+"), values):
        values = [values]
    if key.lstrip("+") in SWEEPABLE_TEXT_KEYS:
        values = [value if value is None else str(value) for value in values]
    elif (CONF / key).is_dir():
        return respell(f"{key}={','.join(map(str, values))}")
    return respell(f"{key}={','.join(map(literal, values))}")


def _is_one_list(key: str, values: list[Any]) -> bool:
    return key == "versus" or (key == "model.input_shape" and all(isinstance(size, int) for size in values))


def _respell_value(key: str, value: str) -> str:
    is_quoted = value.startswith(QUOTES) and key not in SWEEPABLE_TEXT_KEYS
    if is_quoted or value == "null" or SWEEP_FUNCTION.fullmatch(value):
        return value
    if key in SINGLE_TEXT_KEYS:
        return literal(value)
    words = [word.strip() for word in WORD.findall(f",{value}")]
    if key in SWEEPABLE_TEXT_KEYS:
        return ",".join(word if word == "null" or word.startswith(QUOTES) else literal(word) for word in words)
    if key == "model.input_shape":
        return value.replace("(", "[").replace(",)", "]").replace(")", "]").replace("×", "x")
    if (CONF / key).is_dir():
        return ",".join(word.lower() if (CONF / key / f"{word.lower()}.yaml").exists() else word for word in words)
    return value
