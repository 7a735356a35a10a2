"""Matching labels and the names of folders to a model's classes."""

import re
from collections.abc import Iterable
from typing import Any

from runner.records.errors import UserError
from runner.records.grouping import grouped
from runner.records.parts import NO_LABELS

MOST_CLASSES_LISTED = 12
MISSING = re.compile(r"|nan|n/?a|null", re.IGNORECASE)  # as pandas, R and SQL write it
MINUS_ONE = re.compile(r"-1(\.0*)?")  # no label in a test split, and the negative class elsewhere
SPLIT = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval)([\W_]?(set|data|images|\d+))?", re.IGNORECASE)
MOST_CLASSES_IN_DOUBT = 100  # with more, a shift by one leaves the model near chance, and that is reported
Meaning = str | list[str] | None  # from_0, from_1, or the label of each class
BOOLEANS = {"false": 0, "true": 1}
IGNORED = "the labels were ignored, since the model has no class scores for a whole row"


def class_numbers(labels: Iterable[str], class_names: list[str], meaning: Meaning = None) -> dict[str, int]:
    """Return the class of each label that has one. `meaning` is `model.labels`."""
    labels = set(labels)
    if isinstance(meaning, list):
        if len(meaning) != len(class_names):
            raise UserError(f"model.labels has {len(meaning)} labels, and the model has {len(class_names)} classes.")
        return _by_list(labels, list(map(str, meaning)))
    numbers = {label: own for label in labels if (own := _number(label, len(class_names), meaning)) is not None}
    named = _by_name(labels, class_names, meaning)
    if meaning is None:
        _refuse_a_guess(
            {label: number for label, number in numbers.items() if label not in named},
            labels - named.keys(),
            class_names,
        )
    return numbers | named


def _by_list(labels: set[str], listed: list[str]) -> dict[str, int]:
    """A label is the entry that is spelled as it is, or else the only one that is like it."""
    numbers = {}
    for label in sorted(labels):
        found = [number for number, entry in enumerate(listed) if entry == label]
        found = found or [number for number, entry in enumerate(listed) if _as_listed(entry) == _as_listed(label)]
        if len(found) > 1:
            raise UserError(
                f"`{label}` fits the classes {' and '.join(map(str, found))} of model.labels. Tell them apart."
            )
        if found:
            numbers[label] = found[0]
    return numbers


def from_folders(folders: set[str], class_names: list[str]) -> list[str] | None:
    """The names of a model's classes, if it has none of its own and there is a folder for each.

    Training code numbers the folders in order: torchvision by their letters, and timm with numbers by their value.
    """
    if not all(re.fullmatch(rf"(LABEL_)?{number}", name) for number, name in enumerate(class_names)):
        return None
    if all(SPLIT.fullmatch(name) for name in folders):
        raise UserError(
            f"`{max(folders)}` is a split, and no class. Name one, as in model.dataset=PATH/{max(folders)}."
        )
    by_letters, by_value = sorted(folders), sorted(folders, key=_natural_key)
    if by_letters == by_value and len(folders) == len(class_names):
        return None if by_letters == class_names else by_letters
    if all(name.isdigit() for name in folders) and by_letters == by_value:
        return None  # some of the model's numbers
    problem = f"There are {len(folders)} folders for the model's {len(class_names)} classes, which have no names"
    if len(folders) == len(class_names):
        problem = "torchvision and timm would number these folders in different orders"
    raise UserError(
        f"{problem}. List the folder of each class in the model's order, as in 'model.labels=[cat,dog]'; "
        f"add model.labels=from_0 if they are its numbers; or ignore them with model.label_column={NO_LABELS}."
    )


def _natural_key(name: str) -> list[Any]:
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name.lower())]


def is_unlabelled(label: str) -> bool:
    """Whether a label that is no class leaves its row without one."""
    return bool(MINUS_ONE.fullmatch(label))


def _refuse_a_guess(numbers: dict[str, int], labels: set[str], class_names: list[str]) -> None:
    """Numbers that may count otherwise than the model does must not be taken for its own."""
    if not numbers or not all(label in numbers or is_unlabelled(label) for label in labels):
        return  # the caller names a label that is no class
    order = "in the order of the model's classes" + (
        f" ({', '.join(class_names)})" if len(class_names) < MOST_CLASSES_LISTED else ""
    )
    if any(map(is_unlabelled, labels)):
        raise UserError(
            f"The label -1 may be a class, or stand for none. List your labels {order}, as in 'model.labels=[-1,1]'; "
            "or add model.labels=from_0 to leave those rows out."
        )
    if (
        0 not in numbers.values()
        and len(class_names) <= MOST_CLASSES_IN_DOUBT
        and not BOOLEANS.keys() & set(map(str.lower, numbers))
    ):
        raise UserError(
            f"No label is 0, so they may count from 1, and the model counts from 0. Add model.labels=from_1 or "
            f"model.labels=from_0, or list your labels {order}, as in 'model.labels=[1,2]'."
        )


def _by_name(labels: set[str], class_names: list[str], meaning: Meaning) -> dict[str, int]:
    """A name such as "tench, Tinca tinca" also goes by its parts."""
    names = list(enumerate(class_names))
    parts = grouped((_as_listed(part), number) for number, name in names for part in name.split(","))
    known = parts | grouped((_as_listed(name), number) for number, name in names)
    named = {label: set(known[_as_listed(label)]) for label in labels if _as_listed(label) in known}
    # The model's names may be numbers too, such as 1 to 5. They count only if all fit.
    if meaning or len(named) < len(labels):
        named = {label: found for label, found in named.items() if not re.fullmatch(r"-?\d+", _as_listed(label))}
    for label, found in sorted(named.items()):
        if len(found) > 1:
            raise UserError(f"`{label}` names the classes {' and '.join(map(str, sorted(found)))}. Use its number.")
    return {label: min(found) for label, found in named.items()}


def as_label(value: Any, class_names: list[str]) -> str | None:
    """Return a table's value as text, or None if it says that the row has no label."""
    text = "" if value is None else str(value).strip()
    return None if MISSING.fullmatch(text) and text.casefold() not in map(str.casefold, class_names) else text


def valid_labels(class_names: list[str]) -> str:
    """Say what a label may be, and how to do without labels."""
    listed = [f"{number} ({name})" for number, name in enumerate(class_names[:MOST_CLASSES_LISTED])]
    if len(class_names) > MOST_CLASSES_LISTED:
        listed[3:] = [f"... up to {len(class_names) - 1}"]
    remedy = f"If yours count otherwise, see model.labels; to ignore them, add model.label_column={NO_LABELS}."
    return f"Its classes, by number or name: {', '.join(listed)}. {remedy}"


def _number(label: str, classes: int, meaning: Meaning) -> int | None:
    if re.fullmatch(r"\+?\d+(\.\d*)?([eE]\+\d+)?", label):
        number = float(label) - (meaning == "from_1")
        return int(number) if number.is_integer() and 0 <= number < classes else None
    return BOOLEANS.get(label.lower()) if classes == 2 else None


def _as_listed(label: str) -> str:
    """`+1`, `1.0` and `1` are one label."""
    return re.sub(r"^\+(?=\d)|(?<=\d)\.0*$", "", _plain(label))


def _plain(name: str) -> str:
    return re.sub(r"(?<=\w)-(?=\w)|[\s_]+", " ", name.casefold()).strip()
