"""Secrets live in the environment, and what is stored names their variables.

So they reach replicates and launched jobs without touching a file, and a user gives them again by setting those.
"""

import itertools
import os
import re

from runner.masking.names import is_secret
from runner.records.errors import UserError
from runner.records.text import as_bytes, as_text

PREFIX = "TORCH_MATRIX_SECRET_"
SEEN_PREFIX = "TORCH_MATRIX_SEEN_"  # of secrets that nothing stored stands for, and that are only to be masked
VARIABLE = re.compile(rf"{PREFIX}[A-Z0-9]+(?:_[A-Z0-9]+)*")
OF_A_NUMBER = "_NUMBER"  # ends the variable of a secret that a config gave as a whole number


def variable_for(name: str, value: str) -> str:
    """Keep the value, and return the variable that stands for it from now on."""
    if VARIABLE.fullmatch(value):
        return value
    return _set(PREFIX, name, value)


def note(name: str, value: str) -> None:
    if value and "\0" not in value:
        _set(SEEN_PREFIX, name, value)


def _set(prefix: str, name: str, value: str) -> str:
    words = re.findall(r"[A-Z0-9]+", name.upper().removeprefix(PREFIX).removeprefix(SEEN_PREFIX))
    first = prefix + "_".join(words or ["VALUE"])
    numbered = (f"{first}_{number}" for number in itertools.count(2))
    return next(one for one in itertools.chain([first], numbered) if os.environ.setdefault(one, value) == value)


def variables() -> dict[str, str]:
    """All that this module has put into the environment."""
    return {name: os.environ[name] for name in os.environ if name.startswith((PREFIX, SEEN_PREFIX))}


def kept() -> dict[str, str]:
    """The secrets that this command has taken out of its settings and files, by their variables."""
    return {name: os.environ[name] for name in os.environ if name.startswith(PREFIX)}


def known() -> dict[str, str]:
    """A name for each value that is known to be a secret: the kept ones, and those in the user's own variables."""
    own = {value: name for name, value in os.environ.items() if name != "PWD" and is_secret(name, value)}
    return own | {value: name for name, value in reversed(variables().items())}


def revealed(text: str) -> str:
    """Put the values back in the place of their variables."""
    return VARIABLE.sub(lambda found: os.environ.get(found[0], found[0]), text)


def revealed_setting(text: str) -> str | int:
    value = revealed(text)
    return int(value) if VARIABLE.fullmatch(text) and OF_A_NUMBER in text and value.isdecimal() else value


def revealed_file(content: bytes) -> bytes:
    return as_bytes(revealed(as_text(content))) if PREFIX.encode() in content else content


def recover(stored: str, original: str) -> bool:
    """Take the secrets of a stored text from its original. Return False if that differs in anything else."""
    pattern = "(.+?)".join(map(re.escape, VARIABLE.split(stored)))
    if not (found := re.fullmatch(pattern, original, re.DOTALL)):
        return False
    for variable, value in zip(VARIABLE.findall(stored), found.groups(), strict=True):
        os.environ.setdefault(variable, value)
    return True


def require(texts: dict[str, str]) -> None:
    """Refuse to go on unless every variable that these texts name has a value. The keys say where each text is."""
    places = {variable: place for place, text in reversed(texts.items()) for variable in VARIABLE.findall(text)}
    if missing := sorted(places.keys() - os.environ.keys()):
        lines = "".join(f"\n  export {variable}=...  # in {places[variable]}" for variable in missing)
        raise UserError(f"Secrets are not stored with a sweep. Give this one's again, then repeat the command:{lines}")
