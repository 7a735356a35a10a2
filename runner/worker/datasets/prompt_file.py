"""A file of prompts or chats as a dataset for a model that generates."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner.records.errors import UserError
from runner.records.text import encodable
from runner.worker.datasets import columns
from runner.worker.datasets.dataset import Dataset, left_out, shuffled
from runner.worker.datasets.preprocessing import ForTexts
from runner.worker.datasets.tables import Table, read_table
from runner.worker.datasets.text_file import texts_in
from runner.worker.error_kinds import one_line

CHAT_COLUMNS = ("messages", "conversations", "conversation")
ROLES = {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant")  # as other formats have them
A_MESSAGE = '{"role": "user", "content": "Hello."}'

Chat = list[dict[str, Any]]


class PromptFile(Dataset):
    model: ForTexts

    def __init__(
        self,
        file: Path,
        model: ForTexts,
        text_column: str | list[str] | None,
        seed: int,
        most_rows: int,
        new_tokens: int,
    ) -> None:
        self.model, self.classes, self.class_names, self.notes = model, None, [], []
        self._table = table = read_table(file)
        if not table.names:
            raise UserError(f"{file} is empty. Give model.dataset a file of prompts.")
        column = _column(table, text_column)
        self.is_chat = any(isinstance(value, list) for value in table.column(column))
        prompts = self._chats(column) if self.is_chat else texts_in(table, column)
        rows = [row for row, prompt in enumerate(prompts) if prompt and str(prompt).strip()]
        if not rows:
            raise UserError(f"{file} has no row with a prompt. Fill it, or check model.text_column.")
        self.total = len(rows)
        self.notes += left_out(len(prompts) - len(rows), "row", "prompt")
        self._sample = self._that_fit({row: prompts[row] for row in shuffled(rows, seed)[:most_rows]}, new_tokens)

    def examples(self, count: int) -> list[Any]:
        return [prompt for prompt, _ in self._sample[:count]]

    def ids_of(self, prompt: str | Chat) -> list[int]:
        tokenizer = self.model.tokenizer
        if isinstance(prompt, str):
            return tokenizer(prompt, verbose=False)["input_ids"]
        text = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
        return tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _rows(self) -> Iterator[tuple[Any, None]]:
        return ((ids, None) for _, ids in self._sample)

    def collate(self, inputs: list[Any]) -> Any:
        side = "left" if self.model.continues else "right"
        return self.model.tokenizer.pad(
            {"input_ids": inputs}, padding_side=side, return_attention_mask=True, return_tensors="pt"
        )

    def _chats(self, column: int) -> list[Chat]:
        """A file for fine-tuning has the answer too, and that is left out."""
        table = self._table
        if not self.model.tokenizer.chat_template:
            raise UserError(f"{table.file} holds chats, and the model has no chat template. Give it plain prompts.")
        systems = texts_in(table, table.names.index("system")) if "system" in table.names else None
        chats, answered = [], 0
        for row, value in enumerate(table.column(column)):
            chat = _up_to_the_answer(value or [], table.place(row))
            answered += len(chat) < len(value or [])
            if chat and systems and systems[row] and chat[0]["role"] != "system":
                chat.insert(0, {"role": "system", "content": systems[row]})
            chats.append(chat if any(message["role"] != "system" for message in chat) else [])
        if answered:
            self.notes.append(f"the answer at the end of {answered:,} of the chats was left out")
        return chats

    def _that_fit(self, prompts: dict[int, Any], new_tokens: int) -> list[tuple[Any, list[int]]]:
        """A prompt that was cut would be another prompt."""
        most, table = self.model.most_tokens - new_tokens * self.model.continues, self._table
        ids = {}
        for row, prompt in prompts.items():
            try:
                ids[row] = self.ids_of(prompt)
            except Exception as error:  # a template raises what it likes
                raise UserError(f"{table.place(row)}: the model's template refuses it: {one_line(error)}") from error
        if empty := [row for row in prompts if not ids[row]]:
            raise UserError(f"{table.place(min(empty))}: the model's tokenizer gives no token for it. Check the two.")
        too_long = [row for row in prompts if len(ids[row]) > most]
        if len(too_long) == len(prompts):
            raise UserError(f"Every prompt in {table.file} has over {most:,} tokens. Shorten them, or task.new_tokens.")
        if too_long:
            count = f"{len(too_long):,} of {len(prompts):,}"
            self.notes.append(
                f"prompts of over {most:,} tokens were left out: {count}, such as {table.place(min(too_long))}"
            )
        return [(prompt, ids[row]) for row, prompt in prompts.items() if row not in too_long]


def _column(table: Table, asked: str | list[str] | None) -> int:
    chats = [index for index, name in enumerate(table.names) if name.casefold() in CHAT_COLUMNS]
    if chats and not asked:
        if any(isinstance(value, str) and value.strip() for value in table.column(chats[0])):
            raise UserError(f"{table.file} has its chats as text. Save it as .jsonl, with lists of {A_MESSAGE}.")
        return chats[0]
    found = columns.text_columns(table, asked, takes_pairs=False)
    if len(found) > 1:
        raise UserError(f"A prompt is one text, and {table.file} has pairs. Name one column with model.text_column.")
    return found[0]


def _up_to_the_answer(messages: Any, place: str) -> Chat:
    if not isinstance(messages, list) or not all(isinstance(one, dict) for one in messages):
        raise UserError(f"{place}: a chat is a list of messages such as {A_MESSAGE}.")
    asked = list(messages)
    while asked and _role(asked[-1]) == "assistant":
        asked.pop()
    return [_message(one, place) for one in asked]


def _role(message: dict[str, Any]) -> str:
    role = str(message.get("role") or message.get("from") or "").lower()
    return ROLES.get(role, role)


def _message(given: dict[str, Any], place: str) -> dict[str, Any]:
    role, content = _role(given), given.get("content", given.get("value"))
    if isinstance(content, list) and all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        content = "".join(str(part.get("text", "")) for part in content)
    if not (role and isinstance(content, str) and content == encodable(content)):
        raise UserError(f"{place}: a message has a role and only text, as in {A_MESSAGE}.")
    return {"role": role, "content": content}
