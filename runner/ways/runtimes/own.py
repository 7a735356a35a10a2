"""A mode of the user's own: a function that gets the model and an example."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from ..guard import Guarded
from ..way import Call, Convert, Example, Mistake, Program, Runtime

# torch's packages that capture graphs. An error from one of them means that the mode does not support the model.
CAPTURING = ("jit", "fx", "export", "_export", "_dynamo", "_inductor", "_functorch", "onnx", "ao", "compiler")


class Own(Guarded):
    def __init__(self, name: str, reference: str, options: dict[str, Any]) -> None:
        self.name, self.reference, self.options = name, reference, options

    def prepare(self, model: Any, example: Example) -> Any:
        made = own_function(self.reference)(model, example, **self.options)
        if not callable(made):
            raise Mistake(f"the function of mode={self.name} returned {made!r:.40}, not a model")
        return made

    def capture(self, model: Any, example: Example, convert: Convert, is_strict: bool) -> Program:
        """Guard the result like a trace, as it may have fixed anything. Not with a cache, which grows in every call."""
        kind = Guarded if is_strict and not example.has_cache else Runtime
        return kind.capture(self, model, example.copied(), convert, is_strict)

    def call(self, program: Program, model: Any, convert: Convert) -> Call:
        return (Guarded if program.takes else Runtime).call(self, program, model, convert)


def own_function(reference: str) -> Any:
    """Import the user's function, preferring the copy of its file that was saved with this one."""
    place, _, name = reference.rpartition(":")
    if place.endswith(".py"):
        here = Path(globals().get("__file__", ".")).resolve().parent
        copies = (file for file in (here / "own_mode.py", here / "best/own_mode.py") if file.exists())
        spec: Any = importlib.util.spec_from_file_location("own_mode", next(copies, place))
        sys.path.append(str(Path(place).parent))  # so that it can import the files beside it
        module = sys.modules["own_mode"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(place)
    return functools.reduce(getattr, name.split("."), module)
