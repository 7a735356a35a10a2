"""Finding the secrets in a text, and replacing them: for good in a log, or by their variables in what runs again."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from runner.masking import names, vault

MASK = "***"
SHORTEST_MASKED, SHORTEST_DISTINCT = 4, 8  # a shorter value would be found in ordinary text

HINT = re.compile(names.HINT, re.IGNORECASE)
NAME = rf"(?<![\w.-])(?=[\w.-]{{0,60}}?(?i:{names.HINT}))(?P<name>[\w.-]{{1,100}})"
QUOTED = r"""(?P<quote>"{3}|'{3}|["'])(?P<value>(?:\\.|[^\\\n])+?)(?P=quote)"""
ASSIGNS = r"""\\?["']?\]?[ \t]*[:=][ \t]*"""
# A value is only looked ahead at, since it may hold further pairs.
QUOTED_PAIR = re.compile(rf"{NAME}{ASSIGNS}(?={QUOTED})")
BARE_PAIR = re.compile(rf"""{NAME}{ASSIGNS}(?=(?P<value>\$\{{|[^\s,;&"'\[\]{{}}()=:][^\s,;&"'\]}})]*))""")
FLAG_PAIR = re.compile(rf"""(?=--){NAME}["']?,? +["']?(?=(?P<value>[^\s"',-][^\s"',]*))""")
DEFAULT_PAIR = re.compile(rf"""\$\{{(?:oc\.)?env:{NAME}, *["']?(?P<value>[^\s"'}}]+)""")  # OmegaConf's
QUOTED_TEXT = re.compile(r"""(?P<quote>"{3}|'{3}|["'])(?P<value>(?:\\.|[^\\])*?)(?P=quote)""", re.DOTALL)
# As in `${oc.env:TOKEN,default}`, `${oc.select:db.password,default}` and `${TOKEN:-default}`.
DEFAULT = re.compile(r"""\$\{(?:[\w.]+:)?(?P<name>[\w.]+)(?:,|:-)\s*(["']?)(?P<value>[^${}]+?)\2\}""")
PAIRS = (QUOTED_PAIR, BARE_PAIR, FLAG_PAIR, DEFAULT_PAIR)
# Secrets that their form gives away, whatever they are called.
FORMS = [
    ("password", re.compile(r"://[^\s:/@'\"]*:(?P<value>[^\s/'\"{}]+)@")),
    ("token", re.compile(r"https?://(?P<value>[\w.~-]{16,})@")),
    ("signature", re.compile(r"[?&](?i:[\w-]{0,20}signature|sig)=(?P<value>[\w%/+=.~-]{8,})")),
    ("token", re.compile(r"(?:Bearer|Basic) (?P<value>(?=[A-Za-z]*[\d_.~+/=-]|[A-Za-z]{20})[\w.~+/=-]{12,})")),
    ("token", re.compile(r"\b(?P<value>(?:hf|gh[pousr])_[A-Za-z0-9]{30,}|(?:github_pat_|wandb_v1_)\w{30,})")),
    ("key", re.compile(r"\b(?P<value>(?:sk|glpat|xox[abps])-[\w-]{20,}|AIza[\w-]{35}|A[KS]IA[A-Z0-9]{16}\b)")),
    ("key", re.compile(r"\bwandb login (?:--\w+ )*(?P<value>(?=[A-Za-z]*\d)\w{8,})")),
    ("webhook", re.compile(r"hooks\.slack\.com/services/(?P<value>[\w/]{20,})")),
    ("private_key", re.compile(r"(?P<value>-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\:,-]*?PRIVATE KEY-----)")),
]


class Found(NamedTuple):
    start: int
    end: int
    name: str


def masked(text: str, more: Iterable[str] = ()) -> str:
    """The text of a log or a reason, without its secrets. `more` are values that are secrets too."""
    values = {value: "" for value in (*vault.known(), *more) if len(value) >= SHORTEST_MASKED}
    found = [*in_pairs(text), *by_form(text), *by_value(text, values)]
    return _replaced(text, found, lambda name, value: MASK)


def without_evident_secrets(text: str) -> str:
    """Like `masked`, but the same on every machine, since it goes by names and forms alone."""
    return _replaced(text, [*in_pairs(text), *by_form(text)], lambda name, value: MASK)


def concealed(text: str, found: Iterable[Found] = ()) -> str:
    """Replace by their variables the secrets in `found`, and any that their form or a known value gives away."""
    return _replaced(text, [*found, *by_form(text), *by_value(text, distinct_values())], vault.variable_for)


def distinct_values() -> dict[str, str]:
    """The known secrets that nothing else could be taken for, unlike the password `postgres`."""
    return {value: name for value, name in vault.known().items() if is_distinct(value)}


def is_distinct(value: str) -> bool:
    return len(value) >= SHORTEST_DISTINCT and not re.fullmatch(r"[a-z]{,11}", value)


def by_name(text: str, pattern: re.Pattern[str], start: int = 0, end: int = sys.maxsize) -> Iterator[Found]:
    """Find the pairs whose `name` makes their `value` a secret."""
    for pair in pattern.finditer(text, start, end):
        if names.is_secret(pair["name"], pair["value"]):
            yield Found(*pair.span("value"), pair["name"])


def in_defaults(text: str, name: str, start: int = 0, end: int = sys.maxsize) -> Iterator[Found]:
    """Find the defaults that are secrets, in the value of the setting `name`."""
    for default in DEFAULT.finditer(text, start, end):
        if any(names.is_secret(one, default["value"]) for one in (name, default["name"])):
            yield Found(*default.span("value"), name)


def in_pairs(text: str, start: int = 0, end: int = sys.maxsize) -> Iterator[Found]:
    if HINT.search(text, start, end):
        for pattern in PAIRS:
            yield from by_name(text, pattern, start, end)


def in_prose(text: str, start: int, end: int) -> Iterator[Found]:
    """Find the pairs in a comment or a string, where `password: the user's` only describes one."""
    for one in in_pairs(text, start, end):
        value = text[one.start : one.end]
        if "(" in value or "[" in value:  # code
            continue
        is_made_up = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
        is_assigned = text[max(0, one.start - 4) : one.start].rstrip("\"'").endswith("=") and not HINT.search(value)
        if names.is_secret_in_code(one.name, value) and (
            is_made_up or (is_assigned and names.is_always_secret(one.name))
        ):
            yield one


def by_form(text: str) -> Iterator[Found]:
    for name, pattern in FORMS:
        for one in pattern.finditer(text):
            if not names.REFERENCE.fullmatch(one["value"]):
                yield Found(*one.span("value"), name)


def by_value(text: str, values: dict[str, str]) -> Iterator[Found]:
    """Find these values, also as Python prints them in quotes. One that is not distinct must be a word of its own."""
    for value, name in values.items():
        for spelling in {value, repr(value)[1:-1]}:
            if spelling and spelling in text:
                escaped = re.escape(spelling)
                pattern = escaped if is_distinct(value) else rf"(?<!\w){escaped}(?!\w)"
                yield from (Found(*one.span(), name) for one in re.finditer(pattern, text))


def in_each_text(change: Callable[[str], Any], value: Any) -> Any:
    """Apply `change` to every text in nested lists and dicts, but not to their keys."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [in_each_text(change, item) for item in value]
    if isinstance(value, dict):
        return {key: in_each_text(change, item) for key, item in value.items()}
    return value


def _replaced(text: str, found: list[Found], replacement: Callable[[str, str], str]) -> str:
    """Replace each secret, and those that overlap as one. What is a variable already stays."""
    merged: list[Found] = []
    for start, end, name in sorted(found, key=lambda one: one.start):
        while end < len(text) and (text[end].isalnum() or text[end] == "_"):  # or it would lengthen the variable
            end += 1
        if merged and start <= merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(end, merged[-1].end))
        else:
            merged.append(Found(start, end, name))
    pieces, done = [], 0
    for start, end, name in merged:
        if end > start and not vault.VARIABLE.fullmatch(text[start:end]):
            pieces += [text[done:start], replacement(name, text[start:end])]
            done = end
    return "".join(pieces) + text[done:]
