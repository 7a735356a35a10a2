"""A module or function of the calling program, handed over by `runner.sweep`."""

import hashlib
import io
import linecache
import pickle
import re
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from runner.masking import names, pickles, python_source, texts, vault
from runner.records.errors import UserError
from runner.ways.aliases import as_module
from runner.ways.structures import map_tensors, tensors
from runner.worker.data.source import Batch, Source
from runner.worker.data.supplies import as_data, as_loss
from runner.worker.models import by_value
from runner.worker.models.needs import Needs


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
    objects = model, None, None, given.loss, given.metric, given.task_functions, by_value.patches(model)
    rows = given.inputs, given.targets, given.data  # apart: they are loaded onto the CPU
    try:
        needs = Needs((objects, rows))
        cells = _without_secrets(needs)  # TorchScript reads source text, and a notebook's is in no file
        content = sys.path, cells, _saved(objects, needs), _saved(rows, needs)
    except (TypeError, RuntimeError, NotImplementedError, pickle.PicklingError) as error:
        raise UserError(f"The model cannot be sent to another process: {error}. Use model=custom instead.") from error
    path.write_bytes(pickle.dumps(content))


def _without_secrets(needs: Needs) -> dict[str, list[str]]:
    """Move every secret that the model holds to the environment. Return the lines of its source, without those."""
    for name, text in needs.named_texts:
        if names.is_secret_in_code(name, text):
            vault.variable_for(name, text)
        texts.concealed(text, texts.in_defaults(text, name))
    held = re.sub(r'\\+"', '"', "\n".join(needs.texts))  # a text may be JSON, also within JSON
    texts.concealed(held, texts.in_prose(held, 0, len(held)))  # this keeps those that it finds
    sources = {
        name: texts.concealed(text, python_source.secrets_in(text)) for name, text in needs.source_texts().items()
    }
    return {name: text.splitlines(keepends=True) for name, text in sources.items()}


def _saved(value: Any, needs: Needs) -> bytes:
    class Pickler(by_value.Pickler):
        def __init__(self, file: io.BytesIO, protocol: int) -> None:
            self._file, self._plain = file, io.BytesIO()
            super().__init__(self._plain, protocol=protocol, keeps=needs.keeps)

        def dump(self, value: Any) -> None:
            super().dump(value)
            self._file.write(pickles.concealed(self._plain.getvalue()))

    pickling: Any = types.SimpleNamespace(Pickler=Pickler, __name__="pickle")
    saved = io.BytesIO()
    torch.save(value, saved, pickling, pickles.PROTOCOL)
    return saved.getvalue()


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
    for cell, lines in cells.items():
        text = vault.revealed("".join(lines))
        linecache.cache[cell] = len(text), None, text.splitlines(keepends=True), cell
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
