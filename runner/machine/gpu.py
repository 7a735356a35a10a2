"""Reading an NVIDIA GPU's state through NVML. Without such a GPU, every value is None."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import pynvml

from runner.records.machine import Machine

T = TypeVar("T")

POWER_CAP = "power cap"
# NVML's bits for why clocks are held down. Being idle and the user's own clock settings are not throttling.
THROTTLE_REASONS = {0x4: POWER_CAP, 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


@dataclass(frozen=True)
class Reading:
    clock_mhz: int | None
    throttling: set[str]


def driver() -> str | None:
    return _ask(pynvml.nvmlSystemGetDriverVersion)


def driver_cuda() -> str | None:
    """The newest CUDA that the driver supports; `torch.version.cuda` is the one that torch was built with."""
    version = _ask(pynvml.nvmlSystemGetCudaDriverVersion)
    return None if version is None else f"{version // 1000}.{version % 1000 // 10}"


def memory_mb(uuid: str | None) -> int | None:
    memory = _ask(lambda: pynvml.nvmlDeviceGetMemoryInfo(_handle(uuid))) if uuid else None
    return memory.total // 2**20 if memory else None


def visible() -> list[str]:
    """The UUIDs of the GPUs that CUDA would offer, found without starting it."""
    present = _present()
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return present
    names = [name.strip().replace("MIG-", "GPU-") for name in named.split(",")]
    by_number = [present[int(name)] for name in names if name.isdigit() and int(name) < len(present)]
    prefixes = (name for name in names if name.startswith("GPU-"))
    return by_number + [next((uuid for uuid in present if uuid.startswith(name)), name) for name in prefixes]


def why_unseen(machine: Machine) -> str | None:
    """Why torch does not see a GPU that the driver lists."""
    if machine.gpu_names or not _present():
        return None
    if not (built_for := machine.environment["cuda"]):
        return "this torch was built without CUDA"
    if not visible():
        return f"CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']} hides it"
    return f"the driver supports CUDA up to {driver_cuda()}, and this torch is built for CUDA {built_for}"


def read(uuid: str) -> Reading:
    bits = _ask(lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(_handle(uuid)))
    if bits is None:  # its name before driver 535
        bits = _ask(lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(_handle(uuid))) or 0
    clock_mhz = _ask(lambda: pynvml.nvmlDeviceGetClockInfo(_handle(uuid), pynvml.NVML_CLOCK_SM))
    return Reading(clock_mhz, {reason for bit, reason in THROTTLE_REASONS.items() if bits & bit})


def processes(uuid: str) -> list[int] | None:
    """List the processes that hold the GPU, by their ids on the host, which differ from those in a container."""
    return _ask(lambda: [process.pid for process in pynvml.nvmlDeviceGetComputeRunningProcesses(_handle(uuid))])


def busy_processes(uuid: str, since_s: float) -> set[int]:
    """Return the ids of the processes that have run kernels since `since_s`, a Unix time."""
    samples = _ask(lambda: pynvml.nvmlDeviceGetProcessUtilization(_handle(uuid), int(since_s * 1e6))) or []
    return {sample.pid for sample in samples if sample.smUtil}


def _present() -> list[str]:
    def uuid_of(index: int) -> str | None:
        return _ask(lambda: pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(index)))

    return [uuid for index in range(_ask(pynvml.nvmlDeviceGetCount) or 0) if (uuid := uuid_of(index))]


def _handle(uuid: str) -> Any:
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError_NotFound:  # CUDA does not say that a device is a MIG instance
        return pynvml.nvmlDeviceGetHandleByUUID(uuid.replace("GPU-", "MIG-"))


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
