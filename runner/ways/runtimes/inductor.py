"""What compile and aoti share."""

import importlib
import tempfile
from pathlib import Path

import torch

from ..way import Example, Meaningless


def freeze_weights(example: Example) -> None:
    """Turn on Inductor's freezing for the whole process, since Dynamo also reads the setting, later on."""
    if example.trains or torch.is_grad_enabled():
        raise Meaningless("mode.freezing means nothing where gradients are on: Inductor would not freeze")
    from torch._inductor import config

    config.freezing = True


def preload() -> None:
    """Import Inductor, and keep precompiled headers in this process's temporary folder.

    With the folder that was inherited at the fork, only the first compilation would be cold.
    """
    importlib.import_module("torch._inductor.compile_fx")
    codecache, headers = torch._inductor.codecache, Path(tempfile.gettempdir(), "precompiled_headers")
    for name, folder in {"_HEADER_DIR": headers, "_HEADER_LOCK_DIR": headers / "locks"}.items():
        if hasattr(codecache, name):
            setattr(codecache, name, str(folder))
