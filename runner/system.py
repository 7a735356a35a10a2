"""What differs between Linux, macOS and Windows. It needs only the standard library, so that any process can ask."""

import contextlib
import ctypes
import faulthandler
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

IS_LINUX, IS_MACOS, IS_WINDOWS = (sys.platform == name for name in ("linux", "darwin", "win32"))
PLAIN_ON_WINDOWS = re.compile(r"[\w+=:./\\-]+")  # to both cmd and PowerShell


def usable_cpus() -> list[int]:
    """The logical CPUs that this process may run on."""
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def pin(pid: int, cpus: Iterable[int]) -> None:
    """Keep a process to these CPUs. Only Linux does that; 0 is this process."""
    if sys.platform == "linux":
        os.sched_setaffinity(pid, cpus)


def load_average() -> float | None:
    """That of the last minute. Windows keeps none."""
    if sys.platform == "win32":
        return None
    return os.getloadavg()[0]


def beyond_ctrl_c() -> dict[str, Any]:
    """The arguments of `Popen` for a process that Ctrl-C does not reach."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def stopping_signals() -> list[signal.Signals]:
    """Those by which a user, a scheduler or a closing terminal asks a process to stop."""
    if sys.platform == "win32":
        return [signal.SIGINT, signal.SIGTERM, signal.SIGBREAK]
    return [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


def kill_group(pid: int) -> None:
    """Kill the process group that `pid` leads, with what it has orphaned. Windows has no such groups."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def after_a_fork(function: Callable[[], object]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=function)


def print_stack_when_asked() -> None:
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1)


def ask_for_stack(pid: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGUSR1)


def resource_usage() -> Any:
    """This process's `getrusage`, or None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF)


def peak_resident_bytes() -> int | None:
    """The most memory that this process has had resident. None if the system does not tell."""
    if sys.platform == "win32":
        # PROCESS_MEMORY_COUNTERS: its size and the page faults in one word, then the peak working set, and 7 more.
        counters, this_process = (ctypes.c_uint64 * 9)(), ctypes.c_void_p(-1)
        has_answered = ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1] if has_answered else None
    with contextlib.suppress(OSError):  # on Linux, getrusage counts the parent's memory too
        if found := re.search(rb"VmHWM:\s+(\d+)", Path("/proc/self/status").read_bytes()):
            return 1024 * int(found[1])
    return resource_usage().ru_maxrss * (1 if IS_MACOS else 1024) or None


def quoted(argument: str) -> str:
    """Quote a printable argument for this system's shell."""
    if not IS_WINDOWS:
        return shlex.quote(argument)
    if PLAIN_ON_WINDOWS.fullmatch(argument):
        return argument
    if re.search(r'[$`"%]', argument):  # no quoting keeps these in both shells, so it is PowerShell's
        return "'" + argument.replace("'", "''") + "'"
    return f'"{argument}"'
