"""`torch.export.export`, run as the module that it gives back."""

import io

import torch
import torch._inductor.compile_fx  # exporting would import it, on the clock
from torch import nn

from runner.worker.data.source import Batch
from runner.worker.modes.flattening import Flattened


def prepare(model: nn.Module, example: Batch, reload: bool = False) -> nn.Module:
    flattened = Flattened(model, example)
    program = export(flattened, example)
    if reload:
        archive = io.BytesIO()
        torch.export.save(program, archive)
        archive.seek(0)
        program = torch.export.load(archive)
    return flattened.with_original_signature(program.module())


def export(flattened: Flattened, example: Batch) -> torch.export.ExportedProgram:
    sizes = tuple({0: torch.export.Dim.AUTO} if tensor.dim() else None for tensor in flattened.example)
    dynamic_shapes = (sizes,) if example.size_varies else None
    return torch.export.export(flattened, flattened.example, dynamic_shapes=dynamic_shapes, strict=False)
