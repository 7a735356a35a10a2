"""What this CPU can do."""

import platform
import re
from pathlib import Path


def cpu_features() -> list[str]:
    """Its architecture and, on Linux, the vector instructions that kernels are chosen by."""
    info = Path("/proc/cpuinfo")
    found = re.findall(r"\b(?:avx|amx|fma|f16c|asimd|sve|bf16)\w*", info.read_text() if info.exists() else "")
    return [platform.machine(), *sorted(set(found))]
