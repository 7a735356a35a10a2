"""The part of the environment that can be read without torch."""

import contextlib
import functools
import math
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import psutil

from runner import system
from runner.machine import gpu
from runner.records.current_folder import is_in_a_sweeps_folder
from runner.ways.cpu import cpu_features

CGROUP = Path("/sys/fs/cgroup")
EXTENSIONS = (
    *("avx2", "avx512f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16"),
    *("asimddp", "i8mm", "bf16", "sve", "sve2"),
)


def describe(gpu_uuid: str | None, packages: dict[str, str]) -> dict[str, Any]:
    return {
        "torchvision": packages.get("torchvision"),
        "driver": gpu.driver(),
        "driver_cuda": gpu.driver_cuda(),
        "gpu_memory_mb": gpu.memory_mb(gpu_uuid),
        "cpu": cpu_name(),
        "instructions": instructions(),
        "cores": os.cpu_count(),
        "usable_cores": usable_cores(),
        "memory_mb": psutil.virtual_memory().total // 2**20,
        "os": platform.platform(),
        "node": os.environ.get("SLURMD_NODENAME") or platform.node(),
    }


@functools.cache
def cpu_name() -> str:
    if name := re.search(r"^model name\s*: (.+)", _read(Path("/proc/cpuinfo")), re.MULTILINE):
        return name[1]
    return _output("sysctl", "-n", "machdep.cpu.brand_string") or platform.processor() or platform.machine()


@functools.cache
def instructions() -> str:
    """The architecture, and those of its extensions by which libraries choose their kernels."""
    architecture, *present = cpu_features()
    return " ".join([architecture, *(name for name in EXTENSIONS if name in present)])


def usable_cores(cgroup: Path = CGROUP) -> int:
    """The cores that we may run on, or fewer if a container's quota says so."""
    allowed = len(system.usable_cpus())
    quotas = [_read(folder / "cpu.max").split() for folder in _own_cgroups(cgroup)]
    quotas.append([_read(cgroup / "cpu" / name) for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")])
    limits = [math.ceil(int(quota[0]) / int(quota[1])) for quota in quotas if quota and quota[0].isdigit()]
    return min([allowed, *limits])


def default_threads() -> int:
    """The count that torch will choose."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(asked) if asked.isdigit() else psutil.cpu_count(logical=False) or 1)


def available_memory_mb(cgroup: Path = CGROUP) -> float:
    room = [psutil.virtual_memory().available]
    places = [(folder, "memory.max", "anon") for folder in _own_cgroups(cgroup)]
    places += [(folder, "memory.limit_in_bytes", "total_rss") for folder in _own_cgroups(cgroup, "memory")]
    for folder, limit_file, statistic in places:
        limit = _read(folder / limit_file)
        used = re.search(rf"^{statistic} (\d+)", _read(folder / "memory.stat"), re.MULTILINE)
        if limit.isdigit() and used:
            room.append(int(limit) - int(used[1]))
    return min(room) / 2**20


def git_state() -> dict[str, Any] | None:
    """The commit of the repository that the sweep is started in, and whether it has uncommitted changes."""
    if is_in_a_sweeps_folder():  # git would run what that folder's own config names
        return None
    commit = _output("git", "rev-parse", "--verify", "HEAD")
    if not commit:
        return None
    return {"commit": commit, "dirty": bool(_output("git", "--no-optional-locks", "status", "--porcelain", "-uno"))}


def _own_cgroups(root: Path, controller: str = "") -> list[Path]:
    """Return the folders of our cgroup and its ancestors. In cgroup v1 each controller has a tree of its own."""
    own = re.search(rf"^\d+:{controller}:/(.*)", _read(Path("/proc/self/cgroup")), re.MULTILINE)
    path = Path(own[1] if own else "")
    return [root / controller / folder for folder in (path, *path.parents)]


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def _output(*command: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout.strip()
    return ""
