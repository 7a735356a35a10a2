"""transformers' `generate`, from token ids to token ids, on a runtime's own loop."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy

from ..structures import is_tensor
from .description import DECODER, SPEECH_START, TRANSCRIBER, TRANSLATOR
from .search import CannotGenerate, Search

Emit = Callable[[int], None] | None  # is told each new token of a single row


class Loop:
    """A prompt is a list of ids, or the features of a sound."""

    def __init__(self, file: Path) -> None:
        self.model = json.loads(file.read_bytes())
        self.kind = self.model["kind"]

    def tokens(self, prompts: Any, search: Search, emit: Emit) -> list[list[int]]:
        """Each row's new tokens, up to and with the one that stops it."""
        raise NotImplementedError

    def logits(self, prompts: Any, search: Search, forced: list[list[int]]) -> Any:
        """The logits before each forced token, by row."""
        raise NotImplementedError

    def generate(
        self,
        inputs: Any = None,
        attention_mask: Any = None,
        streamer: Any = None,
        forced_tokens: Any = None,
        **settings: Any,
    ) -> Any:
        name = "input_features" if self.kind == TRANSCRIBER else "input_ids"
        given = settings.pop(name, None) if inputs is None else inputs
        if given is None:
            raise CannotGenerate(f"it needs {name}")
        batch = as_numpy(given)
        pad = settings.get("pad_token_id", self.model["settings"].get("pad_token_id"))
        if attention_mask is None and pad not in (None, *self.model["stops"]):  # as transformers guesses it
            attention_mask = batch != pad
        prompts = self._features(batch) if self.kind == TRANSCRIBER else self._ids(batch, attention_mask)
        if forced_tokens is not None:
            forced = as_numpy(forced_tokens).tolist()
            settings |= {"max_new_tokens": len(forced[0])}
        search = Search(self.model, settings, {DECODER: batch.shape[1], TRANSLATOR: 1}.get(self.kind, SPEECH_START))
        self._refuse_too_long(prompts, search)
        if forced_tokens is None:
            output = self._sequences(batch, prompts, search, streamer)
        else:
            output = self.logits(prompts, search, forced)
        return sys.modules["torch"].from_numpy(output) if is_tensor(given) else output

    def speech_starts(self, search: Search, rows: int, detect: Callable[[], list[int]]) -> list[list[int]]:
        """The tokens that tell Whisper the language and the task. `detect` finds each row's language."""
        speech, (language, task) = self.model["speech"], map(search.others.get, ("language", "task"))
        if not speech["languages"]:
            if language or task:
                raise ValueError("This model only transcribes English, and takes no language or task.")
            return [[self.model["start"], speech["no_timestamps"]]] * rows
        language_id, task_id = speech["language"], speech["task"]
        try:
            if language or task:  # either one ends both of the model's own choices, as in transformers
                language_id = language and speech["languages"][language.lower().strip("<|>")]
                task_id = speech["tasks"][task or "transcribe"]
        except (KeyError, AttributeError):
            raise ValueError(
                "language is a code or a name, as en or english; task is transcribe or translate."
            ) from None
        languages = [language_id] * rows if language_id else detect()
        return [[self.model["start"], one, task_id, speech["no_timestamps"]] for one in languages]

    def _sequences(self, batch: Any, prompts: Any, search: Search, streamer: Any) -> Any:
        """As transformers returns them: after the prompt or the start, or for speech without either end."""
        before = batch if self.kind == DECODER else numpy.full((len(batch), 1), self.model["start"])
        if streamer is not None:
            if len(batch) > 1 or "num_beams" in search.others:
                raise ValueError("Streaming takes one row, and num_beams=1.")
            streamer.put(before)
        emit = None if streamer is None else lambda token: streamer.put(numpy.array([token]))
        rows = self.tokens(prompts, search, emit)
        if streamer is not None:
            streamer.end()
        if search.last is not None:
            rows = [[*row[:-1], search.last] if len(row) == search.most else row for row in rows]
        if self.kind == TRANSCRIBER:
            before, rows = before[:, :0], [[token for token in row if token not in search.stops] for row in rows]
        return numpy.concatenate([before, padded_rows(rows, search.pad)], axis=1, dtype="int64")

    def _ids(self, batch: Any, attention_mask: Any) -> list[list[int]]:
        mask = numpy.ones(batch.shape, bool) if attention_mask is None else as_numpy(attention_mask).astype(bool)
        if batch.ndim != 2 or batch.dtype.kind not in "iu" or mask.shape != batch.shape or not len(batch):
            raise ValueError("input_ids are whole numbers in rows, and attention_mask has their shape.")
        if not mask.any(axis=1).all():
            raise ValueError("A prompt has no tokens.")
        if batch[mask].min() < 0 or batch[mask].max() >= self.model["vocabulary"]:
            raise ValueError(f"A token's id is outside the model's, which are 0 to {self.model['vocabulary'] - 1}.")
        return [row[kept].tolist() for row, kept in zip(batch, mask, strict=True)]

    def _features(self, batch: Any) -> Any:
        shape = self.model["speech"]["shape"]
        if list(batch.shape[1:]) != shape or not len(batch) or not numpy.isfinite(batch).all():
            raise CannotGenerate(f"input_features are finite, and have the shape {shape} in each row")
        return numpy.ascontiguousarray(batch, "float32")

    def _refuse_too_long(self, prompts: Any, search: Search) -> None:
        positions, longest = (
            self.model["positions"],
            SPEECH_START if self.kind == TRANSCRIBER else max(map(len, prompts)),
        )
        needed = max(longest, 1 + search.most) if self.kind == TRANSLATOR else longest + search.most
        if positions and needed > positions:
            raise ValueError(
                f"A prompt of {longest:,} tokens and {search.most:,} new ones are beyond the model's {positions:,}."
            )
        if 0 < self.model["window"] < needed:
            raise CannotGenerate(
                f"this runtime follows the model for {self.model['window']:,} tokens, and not {needed:,}"
            )


def as_numpy(values: Any) -> Any:
    return values.numpy(force=True) if is_tensor(values) else numpy.asarray(values)


def padded_rows(rows: list[list[int]], pad: int) -> Any:
    longest = max(map(len, rows))
    return numpy.array([row + [pad] * (longest - len(row)) for row in rows], "int64")
