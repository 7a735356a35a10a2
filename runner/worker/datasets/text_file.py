"""A file of texts as a dataset. Every row is checked, and only the sample is tokenized."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner.records.errors import UserError
from runner.records.text import encodable, printable
from runner.worker.datasets import columns, labels
from runner.worker.datasets.dataset import Dataset, left_out, shuffled
from runner.worker.datasets.preprocessing import ForTexts
from runner.worker.datasets.tables import Table, read_table

LONGEST_SHOWN_VALUE = 60


class TextFile(Dataset):
    def __init__(
        self,
        file: Path,
        model: ForTexts,
        text_column: str | list[str] | None,
        label_column: str | None,
        seed: int,
        most_rows: int,
        meaning: labels.Meaning = None,
    ) -> None:
        self.model, self.classes = model, len(model.class_names) or None
        self.class_names = meaning if isinstance(meaning, list) else model.class_names
        table = read_table(file)
        if not table.names:
            raise UserError(f"{file} is empty. Give model.dataset a file of texts.")
        indices = columns.text_columns(table, text_column)
        texts = list(zip(*(texts_in(table, index) for index in indices), strict=True))
        rows = [row for row, parts in enumerate(texts) if all(map(str.strip, parts))]
        if not rows:
            raise UserError(f"{file} has no row with a text. Fill it, or check model.text_column.")
        self.notes = left_out(len(texts) - len(rows), "row", "text")
        classes = self._classes(table, columns.label_column(table, label_column, indices), rows, meaning)
        if not classes and self.classes and not label_column and len(table.names) > len(indices):
            self.notes.append("no labels were found; model.label_column names their column")
        rows = list(classes) or rows
        self.total = len(rows)
        self.lengths = max(1, model.tokenizer.num_special_tokens_to_add(pair=len(indices) == 2)), model.most_tokens
        self._sample = [(texts[row], classes.get(row)) for row in shuffled(rows, seed)[:most_rows]]
        self._note_long_texts()

    def _classes(self, table: Table, column: int | None, rows: list[int], meaning: labels.Meaning) -> dict[int, int]:
        """Return the class of each row that has a label."""
        if column is None:
            return {}
        if not self.classes:
            self.notes.append(labels.IGNORED)
            return {}
        values, names = table.column(column), self.model.class_names
        given = {row: label for row in rows if (label := labels.as_label(values[row], names)) is not None}
        numbers = labels.class_numbers(given.values(), names, meaning)
        given = {row: label for row, label in given.items() if label in numbers or not labels.is_unlabelled(label)}
        for row, label in given.items():
            if label not in numbers:
                raise UserError(
                    f"{table.place(row)}: the label `{_shown(label)}` is not a class of the model. "
                    + labels.valid_labels(names)
                )
        self.notes += left_out(len(rows) - len(given), "row", "label") if given else []
        return {row: numbers[label] for row, label in given.items()}

    def _note_long_texts(self) -> None:
        most = self.model.most_tokens
        tokens = self._tokenize([texts for texts, _ in self._sample], max_length=most + 1, verbose=False)["input_ids"]
        if count := sum(len(row) > most for row in tokens):
            are, were = ("is", "was") if count == 1 else ("are", "were")
            self.notes.append(
                f"{count:,} of {len(tokens):,} texts {are} longer than the model's {most:,} tokens, and {were} cut"
            )

    def examples(self, count: int) -> list[Any]:
        return [texts if len(texts) > 1 else texts[0] for texts, _ in self._sample[:count]]

    def _rows(self) -> Iterator[tuple[Any, int | None]]:
        return iter(self._sample)

    def collate(self, inputs: list[Any]) -> Any:
        if len(inputs) > 1 and self.model.padding_problem:
            raise UserError(self.model.padding_problem)
        return self._tokenize(inputs, max_length=self.model.most_tokens, padding=True, return_tensors="pt")

    def _tokenize(self, rows: list[tuple[str, ...]], **options: Any) -> Any:
        first, *second = map(list, zip(*rows, strict=True))
        return self.model.tokenizer([self.model.prompt + text for text in first], *second, truncation=True, **options)


def texts_in(table: Table, column: int) -> list[str]:
    values = table.column(column)
    for row, value in enumerate(values):
        if not (value is None or value == encodable(str(value))):  # JSON can also hold half an emoji
            raise UserError(
                f"{table.place(row)}: {table.names[column]} holds `{_shown(value)}`, which is not text. "
                "Correct it, or name the column of texts with model.text_column."
            )
    return [value or "" for value in values]


def _shown(value: Any) -> str:
    return printable(str(value)[:LONGEST_SHOWN_VALUE])
