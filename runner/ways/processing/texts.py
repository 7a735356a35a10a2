"""From texts to the ids of their tokens."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
import tokenizers

from .files import TOKENIZER

ENCODED = {"input_ids": "ids", "token_type_ids": "type_ids", "attention_mask": "attention_mask"}


class Texts:
    read_at_once = 4096

    def __init__(self, folder: Path, padding: dict[str, int], pads_left: bool, prompt: str, pairs: bool) -> None:
        """`padding` has the value that pads each of the model's arguments."""
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))  # it cuts a text as the model's does
        self.padding, self.pads_left, self.prompt, self.pairs = padding, pads_left, prompt, pairs

    def is_one(self, given: Any) -> bool:
        return isinstance(given, str | bytes | Mapping) or (self.pairs and is_pair(given))

    def read(self, numbered: list[tuple[int, Any]]) -> list[Any]:
        rows = self.tokenizer.encode_batch_fast([self._text(number, given) for number, given in numbered])
        for (number, _), row in zip(numbered, rows, strict=True):
            if not len(row):
                raise ValueError(f"Input {number} has no tokens.")
        return rows

    def collate(self, rows: list[Any]) -> dict[str, Any]:
        length = max(map(len, rows))
        batch = {name: numpy.full((len(rows), length), value, "int64") for name, value in self.padding.items()}
        for index, row in enumerate(rows):
            start = length - len(row) if self.pads_left else 0
            for name, array in batch.items():
                array[index, start : start + len(row)] = getattr(row, ENCODED[name])
        return batch

    def _text(self, number: int, given: Any) -> str | tuple[str, str]:
        if isinstance(given, Mapping) and given.keys() == ({"text", "text_pair"} if self.pairs else {"text"}):
            given = (given["text"], given["text_pair"]) if self.pairs else given["text"]
        if self.pairs and is_pair(given):
            return self.prompt + given[0], given[1]
        if not self.pairs and isinstance(given, str):
            return self.prompt + given
        wanted = "a pair of texts" if self.pairs else "a text"
        raise TypeError(f"Input {number} is {given!r:.60}. Pass {wanted}, as in the dataset of the search.")


def is_pair(given: Any) -> bool:
    is_two = isinstance(given, tuple | list | numpy.ndarray) and len(given) == 2
    return is_two and all(isinstance(part, str) for part in given)
