"""A module or function of the calling program, handed over by `runner.sweep`."""

import hashlib
import io
import linecache
import os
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
from runner.worker.models import by_value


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
        """Return the rows of the inputs, or the loader's batch size. None if a function makes the batches."""
        if self.inputs is None:
            return getattr(self.data, "batch_size", None)
        return None if callable(self.inputs) else _rows(self.inputs)


def save(path: Path, model: Any, given: Given) -> None:
    """Pickle the model, what came with it and its source text to `path`. This runs in the caller's process."""
    if isinstance(model, type) or not callable(model):
        found = f"the class {model.__name__}" if isinstance(model, type) else type(model).__name__
        raise UserError(f"The model must be a torch.nn.Module, a function or a dict of those, not {found}.")
    # TorchScript reads source text, and a notebook's is only in this cache.
    cells = {name: entry[2] for name, entry in linecache.cache.items() if len(entry) == 4 and not Path(name).is_file()}
    content, data = io.BytesIO(), io.BytesIO()
    pickling: Any = types.SimpleNamespace(Pickler=by_value.Pickler, __name__="pickle")
    try:
        objects = model, None, None, given.loss, given.metric, given.task_functions, by_value.patches(model)
        torch.save(objects, content, pickling)
        torch.save((given.inputs, given.targets, given.data), data, pickling)  # apart: they are loaded onto the CPU
    except (TypeError, RuntimeError, NotImplementedError, pickle.PicklingError) as error:
        raise UserError(f"The model cannot be sent to another process: {error}. Use model=custom instead.") from error
    files = (str(module.__file__) for module in by_value.own_modules().values())
    pickled = content.getvalue() + data.getvalue()
    cells |= {file: linecache.getlines(file) for file in files if os.fsencode(file) in pickled}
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
    metric, task_functions, patches = [*later, None, None, None][:3]
    for owner, attribute, function in patches or ():
        setattr(owner, attribute, function)
    loader: list[Any] = []
    if data:
        inputs, targets, *loader = torch.load(io.BytesIO(data[0]), map_location="cpu", weights_only=False)
    by_value.send_to_spawned_workers()

    def batch(size: int) -> Batch:
        return Batch.of(_draw(inputs, size), None if targets is None else _draw(targets, size))

    return Source(as_module(model), batch, as_loss(loss), metric, as_data(*loader), task_functions or {})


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
