"""Reading an NVIDIA GPU's state through NVML. Without such a GPU, every value is None."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import pynvml

T = TypeVar("T")

# NVML's bits for why clocks are held down. Being idle and the user's own clock settings are not throttling.
THROTTLE_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@dataclass(frozen=True)
class Reading:
    clock_mhz: int | None
    throttling: set[str]
    processes: int | None


def driver() -> str | None:
    return _ask(pynvml.nvmlSystemGetDriverVersion)


def driver_cuda() -> str | None:
    """The newest CUDA that the driver supports; `torch.version.cuda` is the one that torch was built with."""
    version = _ask(pynvml.nvmlSystemGetCudaDriverVersion)
    return None if version is None else f"{version // 1000}.{version % 1000 // 10}"


def memory_mb(uuid: str | None) -> int | None:
    return _ask(lambda: pynvml.nvmlDeviceGetMemoryInfo(_handle(uuid)).total // 2**20) if uuid else None


def read(uuid: str) -> Reading:
    bits = _ask(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(_handle(uuid))) or 0
    return Reading(
        clock_mhz=_ask(lambda: pynvml.nvmlDeviceGetClockInfo(_handle(uuid), pynvml.NVML_CLOCK_SM)),
        throttling={reason for bit, reason in THROTTLE_REASONS.items() if bits & bit},
        processes=_ask(lambda: len(pynvml.nvmlDeviceGetComputeRunningProcesses(_handle(uuid)))),
    )


def _handle(uuid: str | None) -> Any:
    return pynvml.nvmlDeviceGetHandleByUUID(uuid)


def _ask(question: Callable[[], T]) -> T | None:
    try:
        return question() if _started() else None
    except pynvml.NVMLError:
        return None


@functools.cache
def _started() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True
