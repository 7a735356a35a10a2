"""Taking the secrets out of a command line and a cell's settings, and putting them back in a replicate."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from typing import Any

from runner.masking import names, texts, vault
from runner.records import shell
from runner.records.axes import ARGUMENT_KEYS, PARTS
from runner.records.setup import AXES, Setup
from runner.records.text import scrubbed

# A value on Hydra's command line: quoted, or up to the next comma that is not escaped.
TYPED_VALUE = re.compile(r"""'((?:\\.|[^'\\])*)'|"((?:\\.|[^"\\])*)"|((?:\\.|[^,\[\]])+)""")


def concealed_setup(setup: Setup) -> Setup:
    """Put variables in the place of the secrets among all that goes to the user's own code."""
    return _with_arguments(setup, concealed)


def revealed_setup(setup: Setup) -> Setup:
    """Put back the secrets that `concealed_setup` took out."""
    return _with_arguments(setup, lambda name, value: texts.in_each_text(vault.revealed_setting, value))


def concealed(name: str, value: Any) -> Any:
    """Conceal a config's value, at any depth."""
    if isinstance(value, dict):
        return {key: concealed(names.below(name, str(key)), item) for key, item in value.items()}
    if isinstance(value, list):
        return [concealed(name, item) for item in value]
    if type(value) is int and names.is_secret_in_code(name, str(value)):
        return vault.variable_for(name + vault.OF_A_NUMBER, str(value))
    if not isinstance(value, str):
        return value
    for variable, secret in vault.kept().items():  # it may have come here by an interpolation
        if value == secret:
            return variable
    if names.is_secret(name, value):
        return vault.variable_for(name, value)
    return texts.concealed(value, texts.in_pairs(value))


def concealed_command(command: list[str]) -> list[str]:
    """Conceal another program's arguments: `--token X`, `--token=X`, `hf.token=X`, and secrets inside other values."""
    found, flag = [], ""
    for before, word in zip(["", *command], command, strict=False):
        key, equals, value = word.partition("=")
        if _is_value_of(before, word) and names.is_secret(before, word):
            found.append(concealed(before, word))
        elif equals and re.fullmatch(r"[\w.+~/-]+", key):
            found.append(f"{key}={concealed(key, value)}")
        elif word.startswith("-"):
            found.append(concealed("", word))
        elif flag.endswith(("keys", "tokens", "secrets", "passwords")):  # it takes several
            found.append(concealed(flag, word))
        else:
            is_a_key = re.fullmatch(r"[A-Z_.]+|\w+\.[\w.]+", before) and not before.endswith(".py")  # as for yacs
            found.append(concealed(before if is_a_key else "", word))
        flag = word if word.startswith("-") else flag
    return found


def flags_of(command: list[str]) -> Iterator[tuple[str, str]]:
    """Each flag or key of another program's command, with its value."""
    for before, word in zip(["", *command], command, strict=False):
        key, equals, value = word.partition("=")
        if equals:
            yield key, value
        elif _is_value_of(before, word):
            yield before, word


def concealed_arguments(arguments: list[str]) -> list[str]:
    """Conceal a whole command line, after its settings have been through `concealed_setup`."""
    own, rest = shell.split_at_dashes(arguments)
    return [*map(concealed_override, own), *concealed_command(rest)]


def concealed_override(override: str) -> str:
    key, equals, typed = override.partition("=")
    name = key.lstrip("+")
    if not equals or name in AXES or name.startswith(("tracking", "hydra", "measure", "limit")):
        return scrubbed(override)
    name = ".".join(name.split(".")[-2:])

    def conceal(found: re.Match[str]) -> str:
        value = found[found.lastindex or 0]
        return found[0].replace(value, concealed(name, value))

    return f"{key}={TYPED_VALUE.sub(conceal, typed)}"


def _is_value_of(flag: str, word: str) -> bool:
    return flag.startswith("-") and "=" not in flag and not word.startswith("--")


def _with_arguments(setup: Setup, change: Callable[[str, Any], Any]) -> Setup:
    """Apply `change` to each option that the user's functions get, by its name and value."""
    changed = {}
    for kind in PARTS:
        part = getattr(setup, kind)
        keys = [key for key in part.options if f"{kind}.{key}" in ARGUMENT_KEYS or not part.built_in]
        options = {key: change("" if key.endswith("kwargs") else key, part.options[key]) for key in keys}
        if any(options.values()):
            changed[kind] = dataclasses.replace(part, options=part.options | options)
    return dataclasses.replace(setup, **changed) if changed else setup
