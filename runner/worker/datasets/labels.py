"""Matching labels and the names of folders to a model's classes."""

import re
from collections.abc import Iterable
from typing import Any

from runner.records.errors import UserError
from runner.records.grouping import grouped
from runner.records.parts import NO_LABELS

MOST_CLASSES_LISTED = 12
MISSING = re.compile(r"|-1(\.0*)?|nan|n/?a|null", re.IGNORECASE)  # as test splits, pandas, R and SQL write it
BOOLEANS = {"false": 0, "true": 1}
IGNORED = "the labels were ignored, since the model has no class scores for a whole row"


def class_numbers(labels: Iterable[str], class_names: list[str]) -> dict[str, int]:
    """Return the class of each label that has one. A name such as "tench, Tinca tinca" also goes by its parts."""
    names = list(enumerate(class_names))
    parts = grouped((_plain(part), number) for number, name in names for part in name.split(","))
    known = parts | grouped((_plain(name), number) for number, name in names)
    labels = set(labels)
    numbers = {label: own for label in labels if (own := _number(label, len(names))) is not None}
    named = {label: set(known[_plain(label)]) for label in labels if _plain(label) in known}
    if len(named) < len(labels):  # the model's names may be numbers too, such as 1 to 5; they count only if all fit
        named = {label: found for label, found in named.items() if not re.fullmatch(r"-?\d+", label)}
    for label, found in sorted(named.items()):
        if len(found) > 1:
            raise UserError(f"`{label}` names the classes {' and '.join(map(str, sorted(found)))}. Use its number.")
    return numbers | {label: min(found) for label, found in named.items()}


def as_label(value: Any, class_names: list[str]) -> str | None:
    """Return a table's value as text, or None if it says that the row has no label."""
    text = "" if value is None else str(value).strip()
    return None if MISSING.fullmatch(text) and text.casefold() not in map(str.casefold, class_names) else text


def valid_labels(class_names: list[str]) -> str:
    """Say what a label may be, and how to do without labels."""
    listed = [f"{number} ({name})" for number, name in enumerate(class_names[:MOST_CLASSES_LISTED])]
    if len(class_names) > MOST_CLASSES_LISTED:
        listed[3:] = [f"... up to {len(class_names) - 1}"]
    remedy = f"To ignore the labels, add model.label_column={NO_LABELS}."
    return f"Its classes, by number or name: {', '.join(listed)}. {remedy}"


def _number(label: str, classes: int) -> int | None:
    if re.fullmatch(r"\+?\d+(\.\d*)?([eE]\+\d+)?", label):
        number = float(label)
        return int(number) if number.is_integer() and number < classes else None
    return BOOLEANS.get(label.lower()) if classes == 2 else None


def _plain(name: str) -> str:
    return re.sub(r"(?<=\w)-|[\s_]+", " ", name.casefold()).strip()
