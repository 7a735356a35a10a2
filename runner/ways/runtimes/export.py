"""`torch.export.export`, run as the module that it gives back."""

import importlib
import io
from pathlib import Path
from typing import Any

from ..way import Example
from .graph import Graph


class Export(Graph):
    file = "model.pt2"

    def __init__(self, reload: bool = False) -> None:
        self.reload = reload

    def prepare(self, model: Any, example: Example) -> Any:
        self._program = exported(model, example)
        if not self.reload:
            return self._program.module()
        self.save(None, archive := io.BytesIO())
        archive.seek(0)
        return self.load(archive)

    def save(self, made: Any, file: Path | io.BytesIO) -> None:
        importlib.import_module("torch").export.save(self._program, file)

    def load(self, file: Path | io.BytesIO) -> Any:
        return importlib.import_module("torch").export.load(file).module()


def exported(model: Any, example: Example) -> Any:
    import torch

    sizes = tuple({0: torch.export.Dim.AUTO} if tensor.dim() else None for tensor in example.tensors)
    dynamic_shapes = (sizes,) if example.size_varies else None
    return torch.export.export(model, tuple(example.tensors), dynamic_shapes=dynamic_shapes, strict=False)


def preload() -> None:
    importlib.import_module("torch._inductor.compile_fx")  # exporting would import it, on the clock
