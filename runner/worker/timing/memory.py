"""The peak memory and page faults that a cell adds to a process that has only done its imports."""

import contextlib
import re
from pathlib import Path
from typing import Any

import torch

BYTES_PER_MB = 2**20
MAX_SECONDS_PER_FAULT = 5e-6


class MemoryMeter:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # the peak is inherited from the template
        self._start = _status().get("RssAnon") or _peak_elsewhere()

    def peaks_mb(self, own_bytes: int) -> tuple[float | None, float | None]:
        """Host and device. `own_bytes` are our copies of the model's state, which the user's program would not hold."""
        status = _status()
        # A fork faults torch's code in again, page by page. The model did not add that.
        peak = status["VmHWM"] - status["RssFile"] if "RssFile" in status else _peak_elsewhere()
        host = None if peak is None or self._start is None else peak - self._start
        if self._device.type == "cuda":
            return _megabytes(host), _megabytes(torch.cuda.max_memory_allocated(self._device) - own_bytes)
        if self._device.type == "mps":
            return _megabytes(host), _megabytes(torch.mps.driver_allocated_memory() - own_bytes)
        return _megabytes(host and host - own_bytes), None


class PageFaultMeter:
    """The share of CPU time that goes to the kernel, where page faults are frequent enough to explain it."""

    _user_s = _kernel_s = _faults = 0.0

    def __enter__(self) -> "PageFaultMeter":
        self._before = _usage()
        return self

    def __exit__(self, *_: object) -> None:
        if after := _usage():
            self._user_s += after.ru_utime - self._before.ru_utime
            self._kernel_s += after.ru_stime - self._before.ru_stime
            self._faults += after.ru_minflt - self._before.ru_minflt

    def share(self) -> float | None:
        cpu_s = self._user_s + self._kernel_s
        return min(self._kernel_s, self._faults * MAX_SECONDS_PER_FAULT) / cpu_s if cpu_s > 0 else None


def page_faults() -> int:
    """This process's minor page faults so far."""
    return usage.ru_minflt if (usage := _usage()) else 0


def _megabytes(size: int | None) -> float | None:
    return None if size is None else max(0, size) / BYTES_PER_MB


def _status() -> dict[str, int]:
    path = Path("/proc/self/status")
    text = path.read_text() if path.exists() else ""
    return {name: int(size) * 1024 for name, size in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}


def _peak_elsewhere() -> int | None:
    """Without /proc, as on macOS, where this is in bytes."""
    usage = _usage()
    return usage.ru_maxrss if usage else None


def _usage() -> Any:
    try:
        import resource
    except ImportError:  # Windows
        return None
    return resource.getrusage(resource.RUSAGE_SELF)
