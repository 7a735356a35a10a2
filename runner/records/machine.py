"""A machine's devices and defaults, and its load while a group was measured."""

from dataclasses import dataclass, field
from typing import Any

from runner.records.errors import UserError
from runner.records.setup import Setup


@dataclass(frozen=True)
class Resolved:
    """The values of the axes whose `auto` depends on the machine."""

    device: str
    threads: int
    allocator: str


MACHINE_AXES = tuple(Resolved.__dataclass_fields__)


@dataclass(frozen=True)
class Machine:
    """The machine as one Python interpreter sees it."""

    devices: dict[str, str]  # UUID by name, such as `cuda:0`; `auto` means the first
    threads: int
    environment: dict[str, Any]
    packages: dict[str, str]
    torchscript: str = ""  # whether TorchScript is available, and what it can fuse
    allocator: str = "system"  # the one that `auto` means
    has_glibc_malloc: bool = False

    def resolve(self, setup: Setup) -> Resolved:
        threads = self.threads if setup.threads == "auto" else int(setup.threads)
        allocator = self.allocator if setup.allocator == "auto" else setup.allocator
        return Resolved(self.resolve_device(setup.device), threads, allocator)

    def resolve_device(self, asked: str) -> str:
        device = next(iter(self.devices)) if asked == "auto" else {"cuda": "cuda:0"}.get(asked, asked)
        if device not in self.devices:
            why = "this torch was built without CUDA" if not self.environment["cuda"] else "torch finds no such GPU"
            cause = f" ({why})" if device.startswith("cuda") else ""
            offered = " or ".join(f"device={name}" for name in self.devices)
            raise UserError(f"device={asked} is not available here{cause}. Use {offered}.")
        return device


@dataclass(frozen=True)
class Conditions:
    """The machine during a group's turns."""

    load: float | None = None  # one-minute load average, our own work included
    other_cores: float | None = None  # cores that other processes kept busy
    watched_cores: int | None = None  # the cores that we may run on; `other_cores` counts only these
    steal_share: float | None = None  # of CPU time, taken by the hypervisor
    gpu_clocks_mhz: list[int] = field(default_factory=list)  # lowest and highest seen
    gpu_throttling: list[str] = field(default_factory=list)
    gpu_other_processes: int | None = None
