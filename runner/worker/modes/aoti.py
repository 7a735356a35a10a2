"""AOTInductor: export, compile to a package, load that."""

import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from runner.records.errors import CellError
from runner.worker.modes import inductor
from runner.worker.modes.export import export
from runner.worker.modes.flattening import Flattened
from runner.worker.workload.source import Batch


def prepare(model: nn.Module, example: Batch) -> Callable[..., Any]:
    builds_graph = torch.is_grad_enabled() and any(t.requires_grad for t in (*model.parameters(), *example.tensors))
    if example.trains or builds_graph:
        raise CellError("unsupported", "an AOTInductor package has no autograd: it cannot train or build a graph")
    flattened = Flattened(model, example)
    package = Path(tempfile.gettempdir(), "model.pt2")  # the first replicate builds it for the cell's others
    layout = package.with_suffix(".layout")
    if not layout.exists():
        inductor.use_own_caches()
        torch._inductor.aoti_compile_and_package(export(flattened, example), package_path=str(package))
        layout.write_bytes(pickle.dumps(flattened.output_layout))
    loaded = torch._inductor.aoti_load_package(str(package))
    return flattened.with_original_signature(loaded, pickle.loads(layout.read_bytes()))
