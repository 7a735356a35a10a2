"""A cell's peak memory and page faults."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path

import torch

from runner import system
from runner.records.protocol import DevicePeaks
from runner.worker.cuda import BYTES_PER_MB
from runner.worker.timing.footprint import AFTER, ALL, Footprint, footprint, status

MAX_SECONDS_PER_FAULT = 5e-6


class MemoryMeter:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")  # the peak is inherited from the template
        self._start = status().get("RssAnon") or system.peak_resident_bytes()
        self._unreserved = _unreserved() if device.type == "cuda" else 0
        self._outside: int | None = None

    def note_warmed_up(self) -> None:
        """Note what has been taken outside torch's allocator, before the next replicate starts and takes its own."""
        if self._device.type == "cuda" and self._outside is None:
            self._outside = max(0, self._unreserved - _unreserved())

    def host_peaks_mb(self, own_bytes: int, imports: str | None) -> tuple[float | None, float | None]:
        """Return the peak that the cell has added, and that of the whole process as the user would run it.

        That would lack `own_bytes`, our copies of the model's state, and what a template imports after `imports`.
        """
        now, ours = status(), own_bytes if self._device.type == "cpu" else 0
        peak = system.peak_resident_bytes()
        if peak is None or self._start is None:
            return None, None
        library_bytes = max(0, now.get("RssFile", 0) - self._footprint.data_bytes)
        added_mb = _megabytes(peak - library_bytes - self._start - ours)
        if imports is None:
            return added_mb, None
        needed, preloaded = (AFTER.get(stage, Footprint()) for stage in (imports, ALL))
        spare = preloaded.anonymous_bytes - needed.anonymous_bytes
        untouched = needed.library_bytes_beyond(self._footprint)  # a fork lacks the pages that only imports read
        return added_mb, _megabytes(peak + untouched - spare - ours)

    @functools.cached_property
    def _footprint(self) -> Footprint:
        """Taken once, after the warm-up, since later steps read the same pages."""
        return footprint(like=AFTER.get(ALL, Footprint()))

    def device_peaks(self, step: Callable[[], object] | None, own_bytes: int) -> DevicePeaks:
        """Return the device's peak memory in one more step, since the peaks so far include tracing and autotuning."""
        if self._device.type == "mps":
            return DevicePeaks(_megabytes(torch.mps.driver_allocated_memory() - own_bytes))
        if self._device.type != "cuda":
            return DevicePeaks()
        if step:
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
        self._before = system.resource_usage()
        return self

    def __exit__(self, *_: object) -> None:
        if after := system.resource_usage():
            self._user_s += after.ru_utime - self._before.ru_utime
            self._kernel_s += after.ru_stime - self._before.ru_stime
            self._faults += after.ru_minflt - self._before.ru_minflt

    def share(self) -> float | None:
        cpu_s = self._user_s + self._kernel_s
        return min(self._kernel_s, self._faults * MAX_SECONDS_PER_FAULT) / cpu_s if cpu_s > 0 else None


def page_faults() -> int:
    """This process's minor page faults so far."""
    usage = system.resource_usage()
    return usage.ru_minflt if usage else 0


def _unreserved() -> int:
    """The device's free memory, if torch's allocator held none."""
    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()


def _megabytes(size: int) -> float:
    return max(0, size) / BYTES_PER_MB
