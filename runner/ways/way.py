"""The base classes of settings and runtimes. A hook that a setting does not define does nothing."""

import contextlib
import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .structures import converted, map_tensors, tensors

Call = Callable[..., Any]
Convert = Callable[[Any], Any] | None  # what the settings do to each input tensor

FACTS: dict[str, Any] = {}  # what settings and runtimes have found out, for the report


class Refusal(NotImplementedError):
    status = "unsupported"


class Meaningless(Refusal):
    status = "skipped"


class Mistake(Refusal):
    status = "failed"


class Example:
    """One call of the model. `sizes` are the dimensions in which later calls may differ from it."""

    def __init__(self, args: Any, kwargs: Any, trains: bool, sizes: Any = None, has_cache: bool = False) -> None:
        self.args, self.kwargs, self.targets = args, kwargs, None
        self.trains = trains  # gradients will flow back through the calls
        self.sizes = sizes
        self.free_axes: list[dict[int, Any]] = []  # `sizes` by tensor and axis, once they are matched with the model
        self.bounds: list[Any] = []  # of the values in each tensor, if the runtime needs them to be tested
        self.has_cache = has_cache  # an argument carries keys and values from one call to the next
        self.calibration: Callable[[], Any] = list  # gives the tensors of other calls, in the order of `tensors`

    @property
    def inputs(self) -> tuple[Any, Any]:
        return self.args, self.kwargs

    @property
    def tensors(self) -> list[Any]:
        return tensors(self.inputs)

    def mapped(self, function: Convert) -> "Example":
        other = copy.copy(self)
        other.args, other.kwargs = map_tensors(function, self.inputs) if function else self.inputs
        return other

    def copied(self) -> "Example":
        """Capturing may write to its tensors, and would take one tensor in two places as one input."""
        return self.mapped(lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad))


class Program:
    """What a runtime has `made` of a model, the calls that it `takes`, and the `layout` to rebuild a flat output."""

    def __init__(self, made: Any, takes: Any = None, layout: Any = None, weights: str | None = None) -> None:
        self.made, self.takes, self.layout, self.weights = made, takes, layout, weights


class Setting:
    requires: tuple[str, ...] = ()
    convert: Convert = None
    drops_gradients = False

    def in_process(self) -> None:
        """Change the process permanently."""

    def set_flags(self, undo: contextlib.ExitStack) -> None:
        """Change the process in a way that can be undone."""

    def on_model(self, model: Any) -> None:
        """Change the model in place. Doing so twice does no harm."""

    def transform(self, model: Any) -> None:
        """Replace parts of the model, just before the runtime gets it."""

    def around(self, call: Call) -> Call:
        return call


class Runtime:
    requires: tuple[str, ...] = ("torch",)  # the modules needed to load the saved file
    file: str | None = None  # the name of the saved file
    runs_from_file = False  # the result of `prepare` can be called only after saving and loading
    is_machine_code = is_guarded = False
    is_flat = False  # what it makes takes and returns only tensors

    def prepare(self, model: Any, example: Example) -> Any:
        raise NotImplementedError

    def save(self, made: Any, file: Path) -> None:
        raise NotImplementedError

    def load(self, file: Path) -> Any:
        raise NotImplementedError

    def capture(self, model: Any, example: Example, convert: Convert, is_strict: bool) -> Program:
        return Program(self.prepare(model, example.mapped(convert)))

    def call(self, program: Program, model: Any, convert: Convert) -> Call:
        """Wrap the program to take and return what the model does. `model` is None if only a file was loaded."""
        return converting(program.made, convert)

    def plain(self, model: Any) -> Call:
        """The model itself, for the call that a folder's sample holds."""
        return model


def is_spared(module: Any) -> bool:
    """Whether `keep_float` names this module or a module that contains it."""
    return getattr(module, "keeps_float", False)


def converting(call: Call, convert: Convert) -> Call:
    if convert is None:
        return call

    def with_converted(*args: Any, **kwargs: Any) -> Any:
        keywords = {name: converted(convert, value) for name, value in kwargs.items()}
        return call(*[converted(convert, value) for value in args], **keywords)

    return with_converted
