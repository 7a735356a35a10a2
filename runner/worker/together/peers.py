"""The other ranks of a replicate. They agree through a store, which leaves the model's own collectives alone."""

import contextlib
import datetime
import json
import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from runner import system
from runner.records.errors import CellError
from runner.records.protocol import PROGRESS

LOOPBACK = "127.0.0.1"
PATIENCE = datetime.timedelta(days=1)  # the controller has the timeout


class Peers:
    """The ranks of a replicate that has only one. `Ranks` overrides this for several."""

    rank, size, _rotations = 0, 1, 0

    def exchange(self, value: Any = None) -> list[Any]:
        """Wait for all ranks, and return the value that each has given."""
        return [value]

    def line_up(self) -> None:
        """Start the next step together, and on different cores: processes that wake each other tend to share one."""
        self.exchange()
        if self.size > 1:
            cores = system.usable_cpus()
            system.pin(0, [cores[(self.rank + self._rotations) % self.size * len(cores) // self.size]])
            system.pin(0, cores)  # torchrun does not pin them

    def rotate_cores(self) -> None:
        """Start each rank on the next one's core from now on, so that a slow core does not look like a slow rank."""
        self._rotations += 1

    def differing(self, weights: dict[Any, torch.Tensor]) -> list[Any]:
        """Return the names of the weights that are not the same in all ranks."""
        sums = self.exchange([str(weight.detach().double().abs().sum().item()) for weight in weights.values()])
        return [name for name, *own in zip(weights, *sums, strict=False) if len(set(own)) > 1]

    @contextlib.contextmanager
    def first_rank_first(self) -> Iterator[None]:
        """Run the block in the first rank before the others, so that they find the files that it writes."""
        if self.rank:
            self.exchange()
        yield
        if not self.rank:
            self.exchange()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Act as the only rank, while the others are paused."""
        size, self.size = self.size, 1
        try:
            yield
        finally:
            self.size = size


class Ranks(Peers):
    def __init__(self, rank: int, size: int, port: int) -> None:
        self.rank, self.size, self._exchanges = rank, size, 0
        self._store = dist.TCPStore(LOOPBACK, port, timeout=PATIENCE)
        os.environ.update(_as_torchrun(rank, size, port))
        file = Path(tempfile.gettempdir(), PROGRESS.format(rank))
        threading.Thread(target=self._note_progress, args=[file], daemon=True).start()

    def exchange(self, value: Any = None) -> list[Any]:
        if self.size == 1:
            return [value]
        self._exchanges += 1
        name = f"torch-matrix/{self._exchanges}"
        self._store.set(f"{name}/{self.rank}", json.dumps(value))
        return [json.loads(self._store.get(f"{name}/{rank}")) for rank in range(self.size)]

    def _note_progress(self, file: Path) -> None:
        """Keep writing how many collectives and exchanges this rank has begun. In a hang, all wait for the lowest."""
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
        while True:
            with contextlib.suppress(RuntimeError, OSError):  # a group that is being made or destroyed
                os.lseek(descriptor, 0, os.SEEK_SET)
                os.write(descriptor, b"%20d" % (collectives() + self._exchanges))
            time.sleep(0.5)


def open_store() -> Any:
    """Open the ranks' TCPStore on our own loopback socket, since torch's would listen on every interface."""
    if not dist.is_available():
        raise CellError("unsupported", "this torch was built without torch.distributed")
    listener = socket.create_server((LOOPBACK, 0))
    port = listener.getsockname()[1]
    return dist.TCPStore(LOOPBACK, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())


def start_process_group(device: torch.device) -> None:
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)


def local_shard(tensor: torch.Tensor) -> torch.Tensor:
    """This rank's part of a sharded tensor, or else the tensor itself."""
    return getattr(tensor, "_local_tensor", tensor)


def collectives() -> int:
    """Return the number of collective operations that this process has begun."""
    groups: list[Any] = list(dist.distributed_c10d._world.pg_map) if dist.is_initialized() else []
    return sum(group._get_sequence_number_for_group() for group in groups)


def _as_torchrun(rank: int, size: int, port: int) -> dict[str, str]:
    variables = {
        **dict.fromkeys(["RANK", "LOCAL_RANK", "ROLE_RANK"], rank),
        **dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"], size),
        **dict.fromkeys(["GROUP_RANK", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_MAX_RESTARTS"], 0),
        **dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo0" if system.IS_MACOS else "lo"),
        **{"MASTER_ADDR": LOOPBACK, "MASTER_PORT": port, "GROUP_WORLD_SIZE": 1},
        **{"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": True},  # so rank 0 opens no store itself
        "TORCH_NCCL_ENABLE_MONITORING": 0,  # NCCL's monitor would mistake a pause for a hang
    }
    return {name: str(value) for name, value in variables.items()}
