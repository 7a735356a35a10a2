"""What compile and aoti share."""

import importlib
import tempfile
from pathlib import Path

import torch

from ..way import Example, Meaningless


def freeze_weights(example: Example) -> None:
    """For the whole process, since Dynamo reads the setting too, and later."""
    if example.trains or torch.is_grad_enabled():
        raise Meaningless("mode.freezing means nothing where gradients are on: Inductor would not freeze")
    from torch._inductor import config

    config.freezing = True


def preload() -> None:
    """Also gives a cell its own precompiled headers. With the template's folder, only one compile would be cold."""
    importlib.import_module("torch._inductor.compile_fx")
    codecache, headers = torch._inductor.codecache, Path(tempfile.gettempdir(), "precompiled_headers")
    for name, folder in {"_HEADER_DIR": headers, "_HEADER_LOCK_DIR": headers / "locks"}.items():
        if hasattr(codecache, name):
            setattr(codecache, name, str(folder))
