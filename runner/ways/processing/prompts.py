"""From prompts and chats to the ids of their tokens."""

import datetime
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
import tokenizers

from .files import CHAT_TEMPLATE, TOKENIZER

A_CHAT = 'a list of messages such as {"role": "user", "content": "Hello."}'


class Prompts:
    read_at_once = 4096

    def __init__(self, folder: Path, is_chat: bool, pad: int, pads_left: bool, special: dict[str, str]) -> None:
        """With `is_chat`, a plain text is a user's message. `special` has the tokens that a template may name."""
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
        file = folder / CHAT_TEMPLATE
        self.template = chat_template(file.read_text(encoding="utf-8"), special) if file.exists() else None
        self.is_chat, self.pad, self.pads_left = is_chat, pad, pads_left

    def is_one(self, given: Any) -> bool:
        is_a_chat = isinstance(given, list | tuple) and given and is_message(given[0])
        return bool(is_a_chat) or isinstance(given, str | bytes | Mapping)

    def read(self, number: int, given: Any) -> list[int]:
        if isinstance(given, Mapping) and given.keys() == {"messages"}:
            given = given["messages"]
        if isinstance(given, str) and not self.is_chat:
            ids = self.tokenizer.encode(given).ids
        else:
            messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
            ids = self.tokenizer.encode(self._rendered(number, messages), add_special_tokens=False).ids
        if not ids:
            raise ValueError(f"Input {number} has no tokens.")
        return ids

    def collate(self, rows: list[list[int]]) -> dict[str, Any]:
        length = max(map(len, rows))
        ids, mask = numpy.full((len(rows), length), self.pad, "int64"), numpy.zeros((len(rows), length), "int64")
        for index, row in enumerate(rows):
            place = slice(length - len(row), length) if self.pads_left else slice(len(row))
            ids[index, place], mask[index, place] = row, 1
        return {"input_ids": ids, "attention_mask": mask}

    def _rendered(self, number: int, messages: Any) -> str:
        if not (isinstance(messages, list | tuple) and messages and all(map(is_message, messages))):
            raise TypeError(f"Input {number} is {messages!r:.60}. Pass a text, or {A_CHAT}.")
        if self.template is None:
            raise ValueError(f"Input {number} is a chat, and the model has no chat template. Pass a text.")
        if messages[-1]["role"] == "assistant":
            raise ValueError(f"Input {number} ends with an answer. Leave that out.")
        return self.template.render(messages=messages, add_generation_prompt=True, tools=None, documents=None)


def is_message(given: Any) -> bool:
    return isinstance(given, Mapping) and isinstance(given.get("role"), str) and isinstance(given.get("content"), str)


def chat_template(text: str, special: dict[str, str]) -> Any:
    """Under the settings, and with the functions, that templates for transformers count on."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def raise_exception(message: str) -> None:
        raise ValueError(f"The model's chat template refuses this chat: {message}")

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
    functions = {
        "raise_exception": raise_exception,
        "strftime_now": lambda form: datetime.datetime.now().strftime(form),
    }
    return environment.from_string(text, special | functions)
