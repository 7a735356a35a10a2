"""`tf32`, `cudnn_benchmark` and attention's kernel. They hold for a whole process, in which references run too."""

import contextlib
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from runner.records.errors import CellError
from runner.records.setup import Setup

CUDA_FLAGS = {
    "tf32": ((torch.backends.cuda.matmul, "allow_tf32"), (torch.backends.cudnn, "allow_tf32")),
    "cudnn_benchmark": ((torch.backends.cudnn, "benchmark"),),
}
KERNELS = {
    "math": SDPBackend.MATH,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
}


def refuse_meaningless(setup: Setup, device: torch.device) -> None:
    for key in (key for key in CUDA_FLAGS if getattr(setup, key) != "auto"):
        if device.type != "cuda":
            raise CellError("skipped", f"{key} means nothing off CUDA")
        if key == "cudnn_benchmark" and setup.mode.has_own_runtime:
            raise CellError("skipped", f"{key} means nothing for mode={setup.mode.name}, which has its own runtime")
    if setup.attention in KERNELS and setup.mode.has_own_runtime:
        raise CellError("skipped", f"torch's attention kernels mean nothing for mode={setup.mode.name}")


@contextlib.contextmanager
def applied(setup: Setup) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for key, flags in CUDA_FLAGS.items():
            for owner, name in flags if getattr(setup, key) != "auto" else ():
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, getattr(setup, key))
        if setup.attention in KERNELS:
            undo.enter_context(sdpa_kernel(KERNELS[setup.attention]))
        if setup.attention in ("sdpa", *KERNELS):  # nn.MultiheadAttention's fast path would go round it
            undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
        yield
