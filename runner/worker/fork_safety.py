"""Keeping CUDA unstarted in a template. Once a process has so much as counted the GPUs, its forks cannot use them."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch


@contextlib.contextmanager
def counting_gpus_in_a_fork() -> Iterator[None]:
    """Answer questions about GPUs from a fork, so that imports do not start CUDA in this process.

    Inductor asks `torch.cuda.is_available()` when imported, in torch 2.7, 2.11 and 2.12, and so do other libraries.
    Some ask `has_triton()`, and torchao `get_device_capability()`, which start CUDA too. They must get the true
    answer, since Inductor chooses its benchmarker by it.
    """
    with contextlib.ExitStack() as undo:
        if count := getattr(torch._C, "_cuda_getDeviceCount", None):
            undo.callback(setattr, torch._C, "_cuda_getDeviceCount", count)
            torch._C._cuda_getDeviceCount = functools.cache(lambda: _ask_a_fork(count))
        triton = importlib.import_module("torch.utils._triton")
        has_triton, capability = triton.has_triton, torch.cuda.get_device_capability
        has_it = functools.cache(lambda: bool(_ask_a_fork(has_triton)))

        @functools.cache
        def its_capability(device: Any = None) -> tuple[int, int]:
            return divmod(_ask_a_fork(lambda: 10 * capability(device)[0] + capability(device)[1]), 10)

        undo.enter_context(mock.patch.object(triton, "has_triton", _here(has_it, has_triton)))
        undo.enter_context(mock.patch.object(torch.cuda, "get_device_capability", _here(its_capability, capability)))
        yield


def _here(stand_in: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    """The stand-in in this process alone. A module that imports it by name keeps it, also in the replicates."""
    template = os.getpid()

    def either(*args: Any, **kwargs: Any) -> Any:
        return (stand_in if os.getpid() == template else plain)(*args, **kwargs)

    return either


def forks_cannot_use_gpus() -> bool:
    return bool(_ask_a_fork(lambda: torch.cuda._is_in_bad_fork() and torch._C._cuda_getDeviceCount() > 0))


def _ask_a_fork(question: Callable[[], int]) -> int:
    """Call `question` in a fork, and return its answer through the exit status. Returns 0 if the call fails."""
    pid = os.fork()
    if pid == 0:
        try:
            os._exit(question())
        finally:
            os._exit(0)
    return max(0, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
