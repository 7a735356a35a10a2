"""A TorchScript archive or an exported program."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.export.passes import move_to_device_pass

from runner.records.errors import UserError
from runner.ways.runtimes.torchscript import jit
from runner.ways.structures import map_tensors
from runner.worker.data.source import Batch, Source
from runner.worker.data.variations import variation
from runner.worker.models import custom


def validate(path: str, input_shape: list[int] | None, inputs: str | None, data: str | None = None, **_: Any) -> None:
    if _is_torchscript(path) and not (inputs or input_shape or data):
        raise UserError("A TorchScript archive holds no inputs. Add 'model.input_shape=[3,224,224]' or model.inputs.")


def load(path: str, input_shape: list[int] | None, device: torch.device) -> Source:
    if _is_torchscript(path):
        model = jit("load")(path, map_location=device)  # constants do not follow `.to`
        return Source(model, custom.batches(model, input_shape))
    with Path(path).open("rb") as file:  # by name, torch insists on .pt2
        program = torch.export.load(file)
    # Before the program moves, so that the inputs are drawn on the CPU, and are the same for every device.
    like_example = _batches_like_example(program)
    model = move_to_device_pass(program, device).module()
    return Source(model, custom.batches(model, input_shape) if input_shape else like_example)


def _is_torchscript(path: str) -> bool:
    names = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            names = [name.rpartition("/")[2] for name in archive.namelist()]
    if not {"constants.pkl", "archive_format", "serialized_exported_program.json"} & set(names):
        raise UserError(
            f"{path} is neither a TorchScript archive nor an exported program. If it holds weights, "
            "use model=custom model.factory=path/to/file.py:name model.checkpoint=FILE."
        )
    return "constants.pkl" in names


def _batches_like_example(program: torch.export.ExportedProgram) -> Callable[[int], Batch]:
    user_inputs = program.graph_signature.user_inputs
    values = [node.meta.get("val") for node in program.graph.nodes if node.name in user_inputs]
    sizes: list[Any] = [value.shape[0] for value in values if isinstance(value, torch.Tensor) and value.dim()]
    free_sizes = {size.node.hint for size in sizes if not isinstance(size, int)}
    example = map_tensors(torch.Tensor.cpu, program.example_inputs)

    def batch(size: int) -> Batch:
        def resized(tensor: torch.Tensor) -> torch.Tensor:
            is_batched = tensor.dim() and free_sizes and (len(tensor) in free_sizes or None in free_sizes)
            return tensor[torch.arange(size) % len(tensor)] if is_batched else tensor

        if not example:
            raise UserError("this program was saved without example inputs; add model.input_shape or model.inputs")
        return Batch(*map_tensors(lambda tensor: variation(resized(tensor)), example))

    return batch
