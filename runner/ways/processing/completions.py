"""From any number of prompts or sounds to texts, whole or piece by piece."""

import concurrent.futures
import importlib
import itertools
import numbers
import queue
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tokenizers

from ..generating.search import SAMPLING
from .files import TOKENIZER

CONTEXT = 8  # tokens of a prompt that are decoded with its continuation, for the space between the two
BYTES_IN_A_CHARACTER = 4
HALF_A_CHARACTER = "\ufffd"
NOT_FOR_TEXTS = ("max_length", "num_return_sequences", "return_dict_in_generate", "forced_tokens", "streamer")


class Completions:
    def __init__(
        self, folder: Path, stops: list[int], continues: bool, positions: int, new_tokens: int, max_length: int
    ) -> None:
        """A model `continues` its prompt, or else begins anew.

        The default for `max_new_tokens` is what the prompt leaves of `max_length`, unless that is 0, or `new_tokens`.
        """
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
        self.stops, self.continues, self.positions, self.new_tokens = stops, continues, positions, new_tokens
        self.max_length = max_length

    def room(self, number: int, row: Any, asked: int | None) -> int:
        """How many new tokens this input gets. By default that is no more than fit."""
        length = len(row) if isinstance(row, list) else 0
        left = self.positions - (length if self.continues else min(length, 1))  # a new text has a token that starts it
        if length > self.positions or left < 1:
            most = self.positions - self.continues
            raise ValueError(f"Input {number} has {length:,} tokens, and the model takes {most:,} here. Shorten it.")
        if asked is not None and not (isinstance(asked, numbers.Integral) and 0 < asked <= left):
            raise ValueError(f"For input {number}, max_new_tokens is from 1 to {left:,}, and not {asked!r}.")
        usual = self.max_length - length if self.max_length else self.new_tokens
        if asked is None and usual < 1:
            raise ValueError(f"Input {number} is beyond the model's max_length={self.max_length}. Pass max_new_tokens.")
        return int(asked) if asked else min(left, usual)

    def text(self, row: Any, new: list[int]) -> str:
        new = list(itertools.takewhile(lambda token: token not in self.stops, new))
        if not self.continues:
            return self.tokenizer.decode(new)
        for size in range(CONTEXT, CONTEXT + BYTES_IN_A_CHARACTER):  # half a character would spoil the bytes after it
            context, whole = self.tokenizer.decode(row[-size:]), self.tokenizer.decode(row[-size:] + new)
            if not context.startswith(HALF_A_CHARACTER) and whole.startswith(context):
                return whole.removeprefix(context)
        return self.tokenizer.decode(new)


class Generating:
    def __init__(self, fast: Any, reader: Any, answers: Completions, device: str | None, batch_size: int) -> None:
        """`device` is that of the tensors that `fast` takes, or None if it takes arrays."""
        if not isinstance(batch_size, int) or batch_size < 1:
            raise ValueError(f"batch_size is a whole number from 1, and not {batch_size!r}.")
        self.call, self.reader, self.answers = fast.generate, reader, answers
        self.device, self.batch_size = device, batch_size

    def __call__(self, inputs: Any, max_new_tokens: int | None = None, **settings: Any) -> Any:
        if hasattr(inputs, "columns"):  # a table's iterator gives the names of its columns
            raise TypeError("Pass one column of the table, or a list of its rows.")
        is_one, settings = self.reader.is_one(inputs), as_meant(settings)
        remaining, texts = enumerate([inputs] if is_one else inputs), []
        while chunk := list(itertools.islice(remaining, max(self.reader.read_at_once, self.batch_size))):
            rows = {number: self.reader.read(number, given) for number, given in chunk}
            texts += self._texts(rows, max_new_tokens, settings)
        return texts[0] if is_one else texts

    def stream(self, given: Any, max_new_tokens: int | None = None, **settings: Any) -> Iterator[str]:
        """Yield one input's text in pieces, as it is made. To leave the loop ends the generation."""
        row = self.reader.read(0, given)
        settings = as_meant(settings) | {"max_new_tokens": self.answers.room(0, row, max_new_tokens)}
        return self._pieces(row, settings)

    def _texts(self, rows: dict[int, Any], asked: int | None, settings: dict[str, Any]) -> list[str]:
        rooms = {number: self.answers.room(number, row, asked) for number, row in rows.items()}
        order = sorted(rows, key=lambda number: len(rows[number]))  # like lengths need little padding
        found: dict[int, str] = {}
        for room, group in itertools.groupby(order, key=rooms.__getitem__):
            while batch := list(itertools.islice(group, self.batch_size)):
                generated = self._run([rows[number] for number in batch], settings | {"max_new_tokens": room})
                found |= {n: self.answers.text(rows[n], new) for n, new in zip(batch, generated, strict=True)}
        return [found[number] for number in rows]

    def _run(self, rows: list[Any], settings: dict[str, Any]) -> list[list[int]]:
        batch = self.reader.collate(rows)
        start = 0  # a transcript comes without the tokens that start it
        if "input_ids" in batch:
            start = batch["input_ids"].shape[1] if self.answers.continues else 1
        if self.device:
            batch = {
                key: importlib.import_module("torch").from_numpy(one).to(self.device) for key, one in batch.items()
            }
        return self.call(**batch, **settings)[:, start:].tolist()

    def _pieces(self, row: Any, settings: dict[str, Any]) -> Iterator[str]:
        streamer, new, said = TokenQueue(), [], ""
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            running = thread.submit(self._run, [row], settings | {"streamer": streamer})
            running.add_done_callback(lambda _: streamer.tokens.put(None))
            try:
                for token in iter(streamer.tokens.get, None):
                    new.append(token)
                    if piece := self.answers.text(row, new).rstrip(HALF_A_CHARACTER)[len(said) :]:
                        said += piece
                        yield piece
            finally:
                streamer.is_abandoned = True
        if rest := self.answers.text(row, running.result()[0])[len(said) :]:
            yield rest


class TokenQueue:
    """A streamer, as `generate` takes it. What it is given first is the prompt."""

    def __init__(self) -> None:
        self.tokens: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self.has_begun = self.is_abandoned = False

    def put(self, tokens: Any) -> None:
        if self.is_abandoned:
            raise InterruptedError("Nobody reads the stream.")
        if self.has_begun:
            self.tokens.put(tokens.item())
        self.has_begun = True

    def end(self) -> None:
        pass


def as_meant(settings: dict[str, Any]) -> dict[str, Any]:
    """A temperature, top_k or top_p turns sampling on, and a temperature of 0 turns it off."""
    settings = {key: value for key, value in settings.items() if value is not None}
    if "do_sample" in settings:
        settings["do_sample"] = bool(settings["do_sample"])
    if unfit := settings.keys() & NOT_FOR_TEXTS:
        raise TypeError(f"pipeline() takes no {min(unfit)}. It gives one text of up to max_new_tokens for each input.")
    if others := [key for key in SAMPLING if not isinstance(settings.get(key, 0), numbers.Real)]:
        raise TypeError(f"{others[0]} is one number.")
    if settings.get("temperature") == 0:
        return {key: value for key, value in settings.items() if key not in SAMPLING} | {"do_sample": False}
    if sampling := settings.keys() & SAMPLING:
        if not settings.setdefault("do_sample", True):
            raise ValueError(f"{min(sampling)} needs sampling. Leave it out, or else do_sample=False.")
        settings |= {key: float(settings[key]) for key in sampling - {"top_k"}}
    return settings
