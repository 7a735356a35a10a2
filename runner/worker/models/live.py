"""A module or function of the calling program, handed over by `runner.sweep`."""

import contextlib
import hashlib
import io
import linecache
import marshal
import pickle
import re
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import UserError
from runner.ways.aliases import as_module
from runner.ways.structures import map_tensors, tensors
from runner.worker.data.source import Batch, Source
from runner.worker.data.supplies import as_data, as_loss


@dataclass(frozen=True)
class Given:
    """What the caller passed beside the model."""

    inputs: Any
    targets: Any = None
    data: Any = None
    loss: Any = None
    metric: Any = None
    task_functions: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def batch_size(self) -> int | None:
        """None if a function is asked for the batches."""
        if self.inputs is None:
            return getattr(self.data, "batch_size", None)
        return None if callable(self.inputs) else _rows(self.inputs)


def save(path: Path, model: Any, given: Given) -> None:
    """Runs in the caller's process."""
    import cloudpickle  # classes of a notebook have no module to be imported from

    if isinstance(model, type) or not callable(model):
        found = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise UserError(f"The model must be a torch.nn.Module, a function or a dict of those, not {found}.")
    # TorchScript reads source text, and a notebook's is only in this cache.
    cells = {name: entry[2] for name, entry in linecache.cache.items() if len(entry) == 4 and not Path(name).is_file()}

    parts = model.modules() if isinstance(model, torch.nn.Module) else [model]
    own_modules = _own_modules([*parts, given.data, *given.task_functions.values()])
    cells |= {file: linecache.getlines(file) for file in own_modules.values()}

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, types.CodeType):  # cloudpickle would drop the file name, which leads to the source
                return marshal.loads, (marshal.dumps(value),)
            return super().reducer_override(value)

    content, data = io.BytesIO(), io.BytesIO()
    pickling: Any = types.SimpleNamespace(Pickler=Pickler, __name__="pickle")
    try:
        with contextlib.ExitStack() as undo:
            for module in own_modules:  # by value, so that the sweep holds their code
                cloudpickle.register_pickle_by_value(module)
                undo.callback(cloudpickle.unregister_pickle_by_value, module)
            torch.save((model, None, None, given.loss, given.metric, given.task_functions), content, pickling)
            torch.save(
                (given.inputs, given.targets, given.data), data, pickling
            )  # apart, since they are loaded onto the CPU
    except (TypeError, RuntimeError, NotImplementedError, pickle.PicklingError) as error:
        raise UserError(f"The model cannot be sent to another process: {error}. Use model=custom instead.") from error
    path.write_bytes(pickle.dumps((sys.path, cells, content.getvalue(), data.getvalue())))


def origin(model: Any, given: Given) -> str:
    """Hash the layers, code, plain attributes and input shapes, which tell it from another model of its name."""
    is_module = isinstance(model, torch.nn.Module)
    code = getattr(model.forward if is_module else model, "__code__", None)
    values = [*(code.co_consts if code else ()), *(vars(model).values() if is_module else ())]
    constants = [value for value in values if isinstance(value, int | float | str)]
    layers = re.sub(r"0x[0-9a-f]+", "", repr(model)) if is_module else ""
    shapes = [] if callable(given.inputs) else [tensor.shape for tensor in tensors(given.inputs)]
    return hashlib.sha256(ascii([layers, code and code.co_names, constants, shapes]).encode()).hexdigest()[:12]


def load(path: str, name: str, device: torch.device) -> Source:
    search_path, cells, content, *data = pickle.loads(Path(path).read_bytes())
    sys.path += [entry for entry in search_path if entry not in sys.path]
    linecache.cache.update({cell: (len("".join(lines)), None, lines, cell) for cell, lines in cells.items()})
    # A file of an earlier release lacks the later items, and holds the inputs beside the model.
    model, inputs, targets, loss, *later = torch.load(io.BytesIO(content), map_location=device, weights_only=False)
    metric, task_functions = [*later, None, None][:2]
    loader: list[Any] = []
    if data:
        inputs, targets, *loader = torch.load(io.BytesIO(data[0]), map_location="cpu", weights_only=False)

    def batch(size: int) -> Batch:
        return Batch.of(_draw(inputs, size), None if targets is None else _draw(targets, size))

    return Source(as_module(model), batch, as_loss(loss), metric, as_data(*loader), task_functions or {})


def _own_modules(parts: list[Any]) -> dict[types.ModuleType, str]:
    """The modules that define these functions and objects and are not installed, each with its file."""
    names = {getattr(part, "__module__", None) or "" for part in parts} - sys.stdlib_module_names
    modules = (sys.modules.get(name) for name in names if name.partition(".")[0] not in ("torch", "torchvision"))
    files = {module: getattr(module, "__file__", None) for module in modules if module}
    return {module: file for module, file in files.items() if file and "-packages" not in file}


def _rows(value: Any) -> int:
    rows = next((len(tensor) for tensor in tensors(value) if tensor.dim()), None)
    if not rows:
        raise UserError("The inputs must be a tensor, a tuple or dict of tensors, or a function of the batch size.")
    return rows


def _draw(value: Any, size: int) -> Any:
    """Call a function, or resize the tensors that have as many rows as the first. Others are taken as constants."""
    if callable(value):
        return value(size)
    rows = _rows(value)
    return map_tensors(lambda t: t[torch.arange(size) % rows] if t.dim() and len(t) == rows else t, value)
