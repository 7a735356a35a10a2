"""AOTInductor: export, compile to a package, load that."""

import importlib
from pathlib import Path
from typing import Any

import torch
import torch._inductor

from ..way import Example, Refusal
from .export import exported
from .graph import Graph, refuse_autograd
from .inductor import freeze_weights, preload  # noqa: F401


class Aoti(Graph):
    file = "model.pt2"
    runs_from_file = is_machine_code = True

    def __init__(self, freezing: bool = False) -> None:
        self.freezing = freezing

    def prepare(self, model: Any, example: Example) -> Any:
        refuse_autograd(model, example, "an AOTInductor package")
        if any(tensor.device.type == "cuda" for tensor in example.tensors):
            refuse_without_toolkit()
        if self.freezing:
            freeze_weights(example)
        return exported(model, example.mapped(torch.Tensor.contiguous))

    def save(self, made: Any, file: Path) -> None:
        torch._inductor.aoti_compile_and_package(made, package_path=str(file))

    def load(self, file: Path) -> Any:
        package = torch._inductor.aoti_load_package(str(file))
        return lambda *inputs: package(*[one.contiguous() for one in inputs])  # its kernels assume the strides


def refuse_without_toolkit() -> None:
    if torch.version.cuda and not importlib.import_module("torch.utils.cpp_extension").CUDA_HOME:
        raise Refusal(f"it needs the CUDA toolkit: install version {torch.version.cuda}, and set CUDA_HOME")
