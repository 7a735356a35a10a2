"""`threads`, `bailout_depth`, `tf32` and `cudnn_benchmark`, which hold for the whole process."""

import contextlib

import torch

from ..runtimes.torchscript import jit
from ..way import Setting


class Threads(Setting):
    def __init__(self, count: int) -> None:
        self.count = count

    def in_process(self) -> None:
        if torch.get_num_threads() != self.count:
            torch.set_num_threads(self.count)


class BailoutDepth(Setting):
    def __init__(self, depth: int) -> None:
        self.depth = depth

    def in_process(self) -> None:
        jit("set_fusion_strategy")([("STATIC", self.depth)])


class CudaFlag(Setting):
    def __init__(self, name: str, is_on: bool) -> None:
        self.name, self.is_on = name, is_on

    def set_flags(self, undo: contextlib.ExitStack) -> None:
        matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
        flag, owners = ("allow_tf32", [matmul, cudnn]) if self.name == "tf32" else ("benchmark", [cudnn])
        for owner in owners:
            undo.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, self.is_on)
