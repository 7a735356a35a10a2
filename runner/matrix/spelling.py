"""Rewriting overrides from the way people type them into Hydra's stricter grammar."""

import re
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from runner.records.axes import PARTS, PATH_KEYS
from runner.records.locks import canonical
from runner.records.setup import AXES
from runner.shipped import CONF

OVERRIDE = re.compile(r"(?!-)(?P<prefix>\+{0,2})(?P<key>[\w.@/-]+)=(?P<value>.*)", re.DOTALL)
QUOTES = ("'", '"')
WORD = re.compile(r""",(\s*(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")\s*(?=,|$)|[^,]*)""")
# A script gets its values as they were typed, with the commas in brackets, to two levels.
ARGUMENT = re.compile(WORD.pattern.replace("[^,]*", r"(?:[\[({](?:[\[({].*?[\])}]|[^\])}])*[\])}]|[^,])*"))
LIST = re.compile(r"(?:^|,)\[(.*?)\](?=,|$)")
SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle)\(.*\)")

NAME_KEYS = ("model.text_column", "model.label_column", "apply_to", "keep_float")  # each also takes a list of names
# Unquoted, `HEAD~1` and `modèle.py` are lexer errors, `12e4567` is infinity, and the module `1.10` is 1.1.
SWEEPABLE_TEXT_KEYS = {*(key for key, axis in AXES.items() if axis.is_text), "model.name", *PATH_KEYS, *NAME_KEYS}
SINGLE_TEXT_KEYS = {"machine", "tracking.uri", "tracking.experiment", "tracking.register", "hydra.sweep.dir"}


def is_text(key: str) -> bool:
    return key in SWEEPABLE_TEXT_KEYS or key.startswith("packages.")


def key_of(argument: str) -> str | None:
    match = OVERRIDE.fullmatch(argument)
    return match["key"] if match else None


def respell(argument: str) -> str:
    match = OVERRIDE.fullmatch(argument)
    if match is None:
        return argument
    prefix, key, value = match.groups()
    if key.startswith(tuple(f"{part}." for part in PARTS)):
        # Hydra first applies it to the default model or mode, which may lack the key. `Composer` checks it.
        prefix = "++"
    elif key.startswith("packages."):
        prefix, key = "++", f"packages.{canonical(key.removeprefix('packages.'))}"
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


def escaped(text: object) -> str:
    """Escape `${...}` in the text, so that OmegaConf does not expand it."""
    return re.sub(r"(\\*)\$\{", lambda found: 2 * found[1] + "\\${", str(text))


def as_override(key: str, values: Any) -> str:
    """The override that sweeps a key over a list or a comma-separated string, as in `hydra.sweeper.params`."""
    if isinstance(values, str):
        return respell(f"{key}={values}")
    name = key.lstrip("+")
    if not isinstance(values, list) or _is_one_value(name, values):
        values = [values]
    if is_text(name):
        values = [value if isinstance(value, list | None) else str(value) for value in values]
    elif (CONF / key).is_dir():
        return respell(f"{key}={','.join(map(str, values))}")
    return respell(f"{key}={','.join(map(literal, values))}")


def _is_one_value(key: str, items: list[Any]) -> bool:
    """Whether a list is a shape, a range or a pair of columns, rather than the values of a sweep."""
    if key == "model.input_shape":
        return all(isinstance(item, int) for item in items)
    if key in ("model.text_column", "model.labels") or key.startswith("model.sizes."):
        return not any(isinstance(item, list) for item in items)
    return key == "versus"


def _respell_value(key: str, value: str) -> str:
    if key.startswith("task.args.") and not SWEEP_FUNCTION.fullmatch(value):
        words = [word.strip() for word in ARGUMENT.findall(f",{value}")]
        return ",".join(word if word.startswith(QUOTES) else literal(word) for word in words)
    is_quoted = value.startswith(QUOTES) and not is_text(key)
    if is_quoted or value == "null" or SWEEP_FUNCTION.fullmatch(value):
        return value
    if key in SINGLE_TEXT_KEYS:
        return literal(value)
    if key in NAME_KEYS and (found := LIST.search(value)):
        before, after = value[: found.start()], value[found.end() + 1 :]
        inside = f"[{_respell_value(key, found[1])}]"
        return ",".join(
            filter(None, [before and _respell_value(key, before), inside, after and _respell_value(key, after)])
        )
    words = [word.strip() for word in WORD.findall(f",{value}")]
    if is_text(key):
        return ",".join(word if word == "null" or word.startswith(QUOTES) else literal(word) for word in words)
    if key == "model.input_shape" or key.startswith("model.sizes"):
        return value.replace("(", "[").replace(",)", "]").replace(")", "]").replace("×", "x")
    if (CONF / key).is_dir():
        return ",".join(_option(key, word) for word in words)
    return value


def _option(group: str, word: str) -> str:
    """Spell a config file's name for Hydra, quoting a name such as `18` or `false` that it would not read as text."""
    if word.lower() in (file.stem for file in (CONF / group).iterdir()):
        return word.lower()
    is_plain = re.fullmatch(r"[A-Za-z_][\w/.-]*", word) and word.lower() not in ("true", "false", "inf", "nan")
    return word if is_plain or word.startswith(("[", *QUOTES)) else literal(word)
