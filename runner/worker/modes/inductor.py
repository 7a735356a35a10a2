"""What compile and aoti share."""

import tempfile
from pathlib import Path

import torch._inductor.compile_fx  # compiling would import it, on the clock
from torch._inductor import codecache, config

from runner.records.errors import CellError
from runner.worker.data.source import Batch


def use_own_caches() -> None:
    """Give this cell its own precompiled headers. With the template's shared folder, only one compile would be cold."""
    headers = Path(tempfile.gettempdir(), "precompiled_headers")
    for name, folder in {"_HEADER_DIR": headers, "_HEADER_LOCK_DIR": headers / "locks"}.items():
        if hasattr(codecache, name):
            setattr(codecache, name, str(folder))


def freeze_weights(example: Batch) -> None:
    """For the whole process, since Dynamo reads the setting too, and later."""
    if example.trains or torch.is_grad_enabled():
        raise CellError("skipped", "mode.freezing means nothing where gradients are on: Inductor would not freeze")
    config.freezing = True
