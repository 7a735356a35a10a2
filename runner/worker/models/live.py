"""A module of the calling program, handed over by `runner.sweep`."""

import contextlib
import io
import linecache
import marshal
import pickle
import sys
import types
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import UserError
from runner.worker.models.custom import as_loss
from runner.worker.workload.source import Batch, Source
from runner.worker.workload.tensors import map_tensors, tensors


def save(path: Path, model: Any, inputs: Any, targets: Any, loss: Any, metric: Any) -> int | None:
    """Runs in the caller's process. Returns the batch size of `inputs`, unless they are a function."""
    import cloudpickle  # classes of a notebook have no module to be imported from

    if not isinstance(model, torch.nn.Module):
        raise UserError(f"The model must be a torch.nn.Module, not {type(model).__name__}.")
    rows = None if callable(inputs) else _rows(inputs)
    # TorchScript reads source text, and a notebook's is only in this cache.
    cells = {name: entry[2] for name, entry in linecache.cache.items() if len(entry) == 4 and not Path(name).is_file()}

    own_modules = _own_modules(model)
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
            torch.save((model, None, None, loss, metric), content, pickling)
            torch.save((inputs, targets), data, pickling)  # apart, since they are loaded onto the CPU
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise UserError(f"The model cannot be sent to another process: {error}. Use model=custom instead.") from error
    path.write_bytes(pickle.dumps((sys.path, cells, content.getvalue(), data.getvalue())))
    return rows


def load(path: str, name: str, device: torch.device) -> Source:
    search_path, cells, content, *data = pickle.loads(Path(path).read_bytes())
    sys.path += [entry for entry in search_path if entry not in sys.path]
    linecache.cache.update({cell: (len("".join(lines)), None, lines, cell) for cell, lines in cells.items()})
    # A file of an earlier release has no metric, and holds the inputs beside the model.
    model, inputs, targets, loss, *metric = torch.load(io.BytesIO(content), map_location=device, weights_only=False)
    if data:
        inputs, targets = torch.load(io.BytesIO(data[0]), map_location="cpu", weights_only=False)

    def batch(size: int) -> Batch:
        return Batch.of(_draw(inputs, size), None if targets is None else _draw(targets, size))

    return Source(model, batch, as_loss(loss), *metric)


def _own_modules(model: torch.nn.Module) -> dict[types.ModuleType, str]:
    """The modules that define the model's classes and are not installed, each with its file."""
    names = {type(module).__module__ for module in model.modules()}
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
