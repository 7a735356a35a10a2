"""Asking torch about CUDA devices: which can be used, how full one is, and whether it still works."""

import re
import warnings
from typing import Any

import torch

from runner.records.machine import DeviceRoom

BYTES_PER_MB = 2**20


def find_gpus() -> tuple[list[Any], str | None]:
    """The properties of each usable GPU. If there is none though CUDA found something, also the reason."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            if torch.cuda.is_available():
                torch.cuda.init()  # until then the count is NVML's, which can be too high under MIG
                return [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())], None
        except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            return [], _reason(str(error))
    return [], next((_reason(str(one.message)) for one in caught if "CUDA initialization" in str(one.message)), None)


def uuid(properties: Any) -> str:
    """Return the GPU's UUID as NVML writes it. Indices do not match, since NVML ignores CUDA_VISIBLE_DEVICES."""
    return f"GPU-{properties.uuid}"


def room() -> DeviceRoom | None:
    """Return the GPU's memory use and allocation failures. None unless this process uses a working CUDA device."""
    if not torch.cuda.is_initialized() or is_dead():
        return None
    (free, total), statistics = torch.cuda.mem_get_info(), torch.cuda.memory_stats()
    failures = statistics.get("num_ooms", 0) + statistics.get("num_alloc_retries", 0)
    return DeviceRoom(free / BYTES_PER_MB, total / BYTES_PER_MB, torch.cuda.memory_reserved() / BYTES_PER_MB, failures)


def is_dead() -> bool:
    """Whether every CUDA call in this process fails, as after an illegal access or a device-side assert."""
    try:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def _reason(message: str) -> str:
    if found := re.search(r"too old \(found version (\d+)\)", message):
        major, minor = divmod(int(found[1]) // 10, 100)
        return f"the driver supports CUDA up to {major}.{minor}, and this torch is built for CUDA {torch.version.cuda}"
    first_sentence = re.split(r"\.\s|\n| \(Triggered", message.removeprefix("CUDA initialization: "))[0]
    return f"CUDA does not start: {first_sentence.rstrip('.')}"
