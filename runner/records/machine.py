"""A machine's devices and defaults, and its load while a group was measured."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from runner.records import codec
from runner.records.errors import UserError
from runner.records.locks import Lock, by_canonical_name, canonical
from runner.records.setup import Setup

FREE_SHARE = 0.1  # of a GPU's memory, kept for workspaces
CONTEXT_MB = 600  # what a process holds on a GPU outside torch's allocator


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
    gpu_names: dict[str, str] = field(default_factory=dict)  # by device
    gpu_problem: str | None = None  # why torch cannot use a GPU that is there
    platform: str = ""
    unlisted: list[str] = field(default_factory=list)  # the packages that came from a folder or a URL
    providers: dict[str, list[str]] = field(default_factory=dict)  # the packages of each top-level module
    problem: str = ""  # why its environment could not be built; it then has only another's devices
    own_devices: dict[str, str] = field(default_factory=dict)  # those that whole programs choose, by `arguments_of`

    @property
    def lock(self) -> Lock:
        return Lock(self.environment["python"], self.platform, self.packages, self.unlisted)

    def versions_of(self, modules: list[str], named: Iterable[str]) -> dict[str, str]:
        """The versions of the packages that provide these modules, and of the named ones."""
        wanted = {canonical(name) for module in modules for name in self.providers.get(module, ())}
        wanted |= set(map(canonical, named))
        return {name: version for name, version in by_canonical_name(self.packages).items() if name in wanted}

    def resolve(self, setup: Setup) -> Resolved:
        # A rank gets one thread, as under torchrun, so that more ranks mean more cores.
        shared_out = 1 if setup.ranks else max(1, self.threads // setup.instances)
        threads = shared_out if setup.threads == "auto" else int(setup.threads)
        allocator = self.allocator if setup.allocator == "auto" else setup.allocator
        return Resolved(self._own_device(setup) or self.resolve_device(setup.device), threads, allocator)

    def _own_device(self, setup: Setup) -> str | None:
        return self.own_devices.get(arguments_of(setup)) if setup.device == "auto" else None

    def for_each_process(self, setup: Setup) -> list[Resolved]:
        """Resolve the setup for each process. Ranks get one GPU each from the cell's on, for as long as GPUs last."""
        first = self.resolve(setup)
        if not setup.ranks or first.device == "cpu":
            return [first] * setup.processes
        gpus = [name for name in self.devices if name != "cpu"]
        return [dataclasses.replace(first, device=name) for name in gpus[gpus.index(first.device) :][: setup.ranks]]

    def resolve_device(self, asked: str) -> str:
        device = next(iter(self.devices)) if asked == "auto" else {"cuda": "cuda:0"}.get(asked, asked)
        if device not in self.devices:
            why = "this torch was built without CUDA" if not self.environment["cuda"] else "torch finds no such GPU"
            cause = f" ({self.gpu_problem or why})" if device.startswith("cuda") else ""
            offered = " or ".join(f"device={name}" for name in self.devices)
            raise UserError(f"device={asked} is not available here{cause}. Use {offered}.")
        return device

    def unused_gpu(self, setup: Setup) -> str | None:
        """Why `device=auto` does not mean this machine's GPU."""
        return self.gpu_problem if setup.device == "auto" else None


def arguments_of(setup: Setup) -> str:
    """What tells a sweep's runs of one program apart, as far as their choice of a device and their pauses go."""
    return codec.dumps(setup.task.options.get("args"))


@dataclass(frozen=True)
class DeviceRoom:
    """A GPU's memory, as one replicate sees it."""

    free_mb: float
    total_mb: float
    reserved_mb: float  # by this replicate
    failed_allocations: int  # after a failed allocation, cuDNN silently takes a slower algorithm

    @property
    def is_nearly_full(self) -> bool:
        return self.failed_allocations > 0 or self.free_mb < FREE_SHARE * self.total_mb

    def fits(self, reserved_mb: float) -> bool:
        """Whether one more process of that size leaves enough free."""
        return self.free_mb - reserved_mb - CONTEXT_MB >= FREE_SHARE * self.total_mb


@dataclass(frozen=True)
class Conditions:
    """The machine during a group's turns."""

    load: float | None = None  # one-minute load average, our own work included
    other_cores: float | None = None  # cores that other processes kept busy
    watched_cores: int | None = None  # the cores that we may run on; `other_cores` counts only these
    steal_share: float | None = None  # of CPU time, taken by the hypervisor
    gpu_clocks_mhz: list[int] = field(default_factory=list)  # lowest and highest seen
    gpu_throttling: list[str] = field(default_factory=list)
    gpu_busy_processes: int | None = None  # how many other processes ran kernels on the GPU
    crowded: bool = False  # for a while, other processes held cores that a step's threads needed

    @staticmethod
    def worst(seen: list["Conditions"]) -> "Conditions":
        return max(seen, key=lambda one: (one.crowded, one.other_cores or 0), default=Conditions())
