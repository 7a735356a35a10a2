"""AOTInductor: export, compile to a package, load that."""

import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from runner.worker.data.source import Batch
from runner.worker.modes import inductor
from runner.worker.modes.export import export
from runner.worker.modes.flattening import Flattened, refuse_autograd


def prepare(model: nn.Module, example: Batch, freezing: bool = False) -> Callable[..., Any]:
    refuse_autograd(model, example, "an AOTInductor package")
    flattened = Flattened(model, example)
    package = Path(tempfile.gettempdir(), "model.pt2")  # the first replicate builds it for the cell's others
    layout = package.with_suffix(".layout")
    if not layout.exists():
        inductor.use_own_caches()
        if freezing:
            inductor.freeze_weights(example)
        torch._inductor.aoti_compile_and_package(export(flattened, example), package_path=str(package))
        layout.write_bytes(pickle.dumps(flattened.output_layout))
    loaded = torch._inductor.aoti_load_package(str(package))
    return flattened.with_original_signature(loaded, pickle.loads(layout.read_bytes()))
