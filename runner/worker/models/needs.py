"""What a live model needs of the caller's program. A sweep stores that, and no other variable or cell."""

import ast
import io
import linecache
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from runner.masking.texts import HINT
from runner.worker.models import by_value

LOOK_UP_BY_NAME = {"getattr", "hasattr", "globals", "vars", "dir"}
LONGEST_TEXT = 2**16
OF_EVERY_MODULE = ("__name__", "__file__", "__package__", "__path__", "__spec__", "__getattr__")


class Needs(by_value.Pickler):
    """Finds out by pickling, since that is what decides which objects are sent. The pickle is not kept."""

    def __init__(self, value: Any) -> None:
        self._words: set[str] = set()  # the names in its code, and its texts, either of which may name a variable
        self._codes: set[types.CodeType] = set()
        self._classes: set[str] = set()
        self._computes_names = False
        self.texts: set[str] = set()
        self.named_texts: set[tuple[str, str]] = set()  # those that may be secrets, with their names
        while True:  # each variable that turns out to be needed may need more
            count = len(self._words)
            super().__init__(io.BytesIO(), keeps=self.keeps)
            self.dump(value)
            if len(self._words) == count:
                break

    def persistent_id(self, value: Any) -> str | None:
        """Note each object that is pickled, and pass over the bulk."""
        if type(value) is str:
            self.texts.add(value)
            if value.isidentifier():
                self._words.add(value)
        elif type(value) is bytes and len(value) <= LONGEST_TEXT:
            self.texts.add(value.decode("latin-1"))
        elif type(value) in (list, tuple) and any(type(one) is str and one.startswith("--") for one in value[:1000]):
            self.texts.add(" ".join(one for one in value if type(one) is str))  # a command line
        elif isinstance(value, types.CodeType):
            self._codes.add(value)
            self._words.update(value.co_names)
            self._computes_names |= not LOOK_UP_BY_NAME.isdisjoint(value.co_names)
        elif isinstance(value, type):
            self._classes.add(value.__name__)
        elif isinstance(value, dict):
            hinted = (key for key in value if type(key) is str and HINT.search(key))
            self.named_texts.update((key, text) for key in hinted for text in _texts_in(value[key]))
        return "bulk" if torch.is_storage(value) or isinstance(value, bytes) else None

    def keeps(self, name: str, value: Any) -> bool:
        """Whether a module's variable is sent. Code that computes names gets every definition and number too."""
        may_be_looked_up = self._computes_names and isinstance(value, type | types.FunctionType | int | float)
        return name in self._words or name in OF_EVERY_MODULE or may_be_looked_up

    def source_texts(self) -> dict[str, str]:
        """The text of the needed definitions, by cell or file, for TorchScript. All other lines are blank."""
        own_files = {str(module.__file__) for module in by_value.own_modules().values()}
        found = {}
        for file in {code.co_filename for code in self._codes}:
            if file in own_files or not Path(file).is_file():
                lines = linecache.getlines(file)
                kept = ["\n"] * len(lines)
                for first, last in self._definitions_in(file, "".join(lines)):
                    kept[first - 1 : last] = lines[first - 1 : last]
                found[file] = "".join(kept)
        return found

    def _definitions_in(self, file: str, text: str) -> Iterator[tuple[int, int]]:
        """The first and last line of each needed function and class."""
        try:
            tree = ast.parse(text)
        except SyntaxError:  # the file has been edited since it was imported
            return
        starts = {code.co_firstlineno for code in self._codes if code.co_filename == file}
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                first = min(one.lineno for one in (node, *node.decorator_list))
                is_needed = node.name in self._classes if isinstance(node, ast.ClassDef) else first in starts
                if is_needed:
                    yield first, node.end_lineno or first


def _texts_in(value: Any, depth: int = 4) -> Iterator[str]:
    """The value if it is a text, or else those in a list, a dict or one of OmegaConf's nodes."""
    if type(value) is str:
        yield value
    elif depth and type(value).__module__.startswith("omegaconf."):
        yield from _texts_in(vars(value).get("_val", vars(value).get("_content")), depth - 1)
    elif depth and type(value) in (list, tuple, dict):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from _texts_in(item, depth - 1)
