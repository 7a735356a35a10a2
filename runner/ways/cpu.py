"""What this CPU can do, and how its cores are shared out."""

import importlib
import os
import platform
import re
import sys
import warnings
from pathlib import Path

ARCHITECTURES = {"AMD64": "x86_64", "ARM64": "aarch64", "arm64": "aarch64"}  # as Linux names them
BY_NUMPY = {  # Linux's names for those that NumPy can tell on any system
    "AVX2": "avx2",
    "AVX512F": "avx512f",
    "AVX512VNNI": "avx512_vnni",
    "AVX512BF16": "avx512_bf16",
    "ASIMDDP": "asimddp",
}


def cpu_features() -> list[str]:
    """List the CPU's architecture, and then the vector instructions that kernels are chosen by."""
    architecture, *found = listed_features()
    if sys.platform != "linux":
        known = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
        found = sorted(name for own, name in BY_NUMPY.items() if known.get(own))
    return [ARCHITECTURES.get(architecture, architecture), *found]


def listed_features() -> list[str]:
    """The same as far as the system lists them, which only Linux does."""
    info = Path("/proc/cpuinfo")
    found = re.findall(r"\b(?:avx|amx|fma|f16c|asimd|sve|bf16|i8mm)\w*", info.read_text() if info.exists() else "")
    return [platform.machine(), *sorted(set(found))]


def lacking_features(wanted: list[str]) -> list[str]:
    """Those of another machine's `cpu_features` that this CPU is known to lack."""
    can_be_told = wanted if sys.platform == "linux" else [*ARCHITECTURES.values(), *BY_NUMPY.values()]
    return sorted(set(wanted) & set(can_be_told) - set(cpu_features()))


def overflows_in_int8(features: list[str]) -> bool:
    """Whether such a CPU adds products of 8 bits in 16, so that weights may use only 7."""
    return "avx2" in features and not any("vnni" in name for name in features)


def pin_instance(number: int, instances: int, threads: int) -> None:
    """Keep this process, and the threads that it starts from now on, to its share of the cores."""
    if not 0 <= number < instances:
        raise ValueError(f"There are {instances} workers, numbered from 0, and no worker {number}.")
    if sys.platform != "linux":
        warnings.warn("Only Linux pins a process to cores, so the speed may differ here.", stacklevel=3)
        return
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
