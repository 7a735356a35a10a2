"""Finding the columns of texts and labels, by the names that the user gives or by the usual ones."""

import re

from runner.records.errors import UserError
from runner.records.parts import NO_LABELS
from runner.records.text import printable
from runner.worker.datasets.tables import Table

TEXT_NAMES = (
    *("text", "texts", "sentence", "sentences", "review", "review_text", "comment", "comment_text"),
    *("content", "document", "message", "tweet", "prompt"),
)
PAIR_NAMES = (
    *(("sentence1", "sentence2"), ("text1", "text2"), ("text_a", "text_b"), ("question1", "question2")),
    *(("premise", "hypothesis"), ("question", "sentence"), ("query", "passage"), ("text", "text_pair")),
)
LABEL_NAMES = ("label", "labels", "target", "sentiment", "class", "gold_label")
LONGEST_SHOWN_NAME = 40


def text_columns(table: Table, asked: str | list[str] | None, takes_pairs: bool = True) -> list[int]:
    """Return the index of the texts' column, or two for pairs."""
    if asked:
        return [_named(table, "text_column", name) for name in ([asked] if isinstance(asked, str) else asked)]
    pairs = [[a, b] for first, second in PAIR_NAMES for a in _like(table, first) for b in _like(table, second)]
    singles = [[index] for index in _like(table, *TEXT_NAMES) if not any(index in pair for pair in pairs)]
    found = pairs + singles
    if len(found) == 1:
        return found[0]
    problem = "several columns that may hold the text" if found else "no column with a usual name for text"
    for_pairs = ", or 'model.text_column=[FIRST,SECOND]' for pairs" if takes_pairs else ""
    raise UserError(f"{table.file} has {problem}. {_listing(table)} Add model.text_column=NAME{for_pairs}.")


def label_column(table: Table, asked: str | None, texts: list[int]) -> int | None:
    if asked:
        return None if asked == NO_LABELS else _named(table, "label_column", asked)
    found = [index for index in _like(table, *LABEL_NAMES) if index not in texts]
    if len(found) > 1:
        raise UserError(
            f"{table.file} has several columns that may hold the labels. {_listing(table)} "
            f"Add model.label_column=NAME, or model.label_column={NO_LABELS}."
        )
    return found[0] if found else None


def one_of(table: Table, names: tuple[str, ...], fix: str) -> int:
    found = _like(table, *names)
    if len(found) != 1:
        problem = "several columns" if found else "no column"
        raise UserError(f"{table.file} has {problem} named {' or '.join(names)}. {_listing(table)} {fix}")
    return found[0]


def _named(table: Table, key: str, name: str) -> int:
    found = [index for index, own in enumerate(table.names) if own == name] or _like(table, name)
    if len(found) != 1:
        problem = "several columns" if found else "no column"
        raise UserError(f"{table.file} has {problem} named {name}. {_listing(table)} Set model.{key} to one of those.")
    return found[0]


def _like(table: Table, *names: str) -> list[int]:
    wanted = set(map(_plain, names))
    return [index for index, name in enumerate(table.names) if _plain(name) in wanted]


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _listing(table: Table) -> str:
    names = (printable(name.strip()[:LONGEST_SHOWN_NAME]) for name in table.names if name.strip())
    return f"Its columns: {', '.join(names)}."
