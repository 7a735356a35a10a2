"""`threads`, `bailout_depth`, `tf32` and `cudnn_benchmark`, which hold for the whole process."""

import contextlib

import torch

from ..runtimes.torchscript import jit
from ..tf32 import has_tf32, set_cudnn_tf32, set_matmul_tf32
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
        cudnn = torch.backends.cudnn
        if self.name != "tf32":
            undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
            cudnn.benchmark = self.is_on
            return
        for operator, switch in ("matmul", set_matmul_tf32), ("conv", set_cudnn_tf32):
            undo.callback(switch, has_tf32(operator))
            switch(self.is_on)
