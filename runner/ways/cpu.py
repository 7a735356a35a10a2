"""What this CPU can do, and how its cores are shared out."""

import os
import platform
import re
from pathlib import Path


def cpu_features() -> list[str]:
    """List the CPU's architecture and, on Linux, the vector instructions that kernels are chosen by."""
    info = Path("/proc/cpuinfo")
    found = re.findall(r"\b(?:avx|amx|fma|f16c|asimd|sve|bf16)\w*", info.read_text() if info.exists() else "")
    return [platform.machine(), *sorted(set(found))]


def pin_instance(number: int, instances: int, threads: int) -> None:
    """Keep this process, and the threads that it starts from now on, to its share of the cores."""
    if not 0 <= number < instances:
        raise ValueError(f"There are {instances} workers, numbered from 0, and no worker {number}.")
    cores: dict[str, list[int]] = {}  # two instances must not be the two hyperthreads of one core
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), []).append(cpu)
    units = list(cores.values())
    if len(units) < instances * threads:
        units = [[cpu] for core in units for cpu in core]
    if not (share := len(units) // instances):
        raise ValueError(f"{instances} workers need as many cores, and there are {len(units)}.")
    os.sched_setaffinity(0, [cpu for unit in units[number * share : (number + 1) * share] for cpu in unit])
