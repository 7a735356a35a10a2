"""The peak memory and page faults that a cell adds to a process that has only done its imports."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from runner.records.protocol import DevicePeaks
from runner.worker.cuda import BYTES_PER_MB

MAX_SECONDS_PER_FAULT = 5e-6


class MemoryMeter:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # the peak is inherited from the template
        self._start = _status().get("RssAnon") or _peak_elsewhere()
        self._unreserved = _unreserved() if device.type == "cuda" else 0
        self._outside: int | None = None

    def note_warmed_up(self) -> None:
        """Note what has been taken outside torch's allocator, before the next replicate starts and takes its own."""
        if self._device.type == "cuda" and self._outside is None:
            self._outside = max(0, self._unreserved - _unreserved())

    def host_peaks_mb(self, own_bytes: int) -> tuple[float | None, float | None]:
        """Return the peak memory that the cell has added, and the whole process's peak.

        `own_bytes` are our copies of the model's state, which the user's program would not hold.
        """
        status, ours = _status(), own_bytes if self._device.type == "cpu" else 0
        # A fork faults torch's code in again, page by page. The model did not add that.
        peak = status["VmHWM"] - status["RssFile"] if "RssFile" in status else _peak_elsewhere()
        if peak is None or self._start is None:
            return None, None
        return _megabytes(peak - self._start - ours), _megabytes(peak - ours + _code_bytes(status))

    def device_peaks(self, step: Callable[[], object], own_bytes: int) -> DevicePeaks:
        """Return the device's peak memory in one more step, since the peaks so far include tracing and autotuning."""
        if self._device.type == "mps":
            return DevicePeaks(_megabytes(torch.mps.driver_allocated_memory() - own_bytes))
        if self._device.type != "cuda":
            return DevicePeaks()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        step()
        reserved = torch.cuda.max_memory_reserved()
        peaks = torch.cuda.max_memory_allocated(), reserved, reserved + (self._outside or 0)
        return DevicePeaks(*(_megabytes(peak - own_bytes) for peak in peaks))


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
    usage = _usage()
    return usage.ru_minflt if usage else 0


def _unreserved() -> int:
    """The device's free memory, if torch's allocator held none."""
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()


def _megabytes(size: int) -> float:
    return max(0, size) / BYTES_PER_MB


def _code_bytes(status: dict[str, int]) -> int:
    """The libraries' pages in a program that did its own imports. A fork lacks those that only imports read."""
    return max(status.get("RssFile", 0), _status(os.getppid()).get("RssFile", 0))


def _status(process: int | str = "self") -> dict[str, int]:
    path = Path(f"/proc/{process}/status")
    text = path.read_text() if path.exists() else ""
    return {name: int(size) * 1024 for name, size in re.findall(r"^(\w+):\s+(\d+) kB", text, re.MULTILINE)}


def _peak_elsewhere() -> int | None:
    """Return the peak RSS in bytes from getrusage, for where /proc is missing or lacks details, as under gVisor.

    macOS counts in bytes, and other systems in kilobytes.
    """
    usage = _usage()
    if not usage:
        return None
    return usage.ru_maxrss if sys.platform == "darwin" else 1024 * usage.ru_maxrss


def _usage() -> Any:
    try:
        import resource
    except ImportError:  # Windows
        return None
    return resource.getrusage(resource.RUSAGE_SELF)
