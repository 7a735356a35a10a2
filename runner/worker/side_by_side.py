"""Starting a replicate while others do. Each keeps to one thread, since spinning threads would slow them all."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator

import torch

from runner.records.machine import Resolved
from runner.records.setup import Setup


def is_harmless(setup: Setup, resolved: Resolved) -> bool:
    """Whether starting beside others, on one thread, gives the same replicate as starting alone.

    A user's code may write files or remember the thread count. Compilers, other runtimes and TorchScript's CPU fuser
    build that count in, and a GPU tunes its kernels by timing them.
    """
    if resolved.device != "cpu" or setup.runs_own_code or setup.mode.compiles or setup.mode.traits.own_kernels:
        return False
    return resolved.threads == 1 or (_openmp_setter() is not None and not torch._C._llvm_enabled())


@contextlib.contextmanager
def on_one_thread() -> Iterator[None]:
    """Limit OpenMP to one thread for a while. `torch.set_num_threads` would change MKL's threading for good."""
    count, set_threads = torch.get_num_threads(), _openmp_setter() or (lambda count: None)
    set_threads(1)
    try:
        yield
    finally:
        set_threads(count)


def _openmp_setter() -> Callable[[int], object] | None:
    return getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None)
