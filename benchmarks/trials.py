"""One trial of each method. Every trial is an invocation of its own."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, variance
from typing import Any

from scipy.special import stdtrit

HERE = Path(__file__).resolve().parent
SIZES = ("50us", "5ms", "100ms")
SIX_ALIKE = "label=a,b,c,d,e,f"


@dataclass(frozen=True)
class Workload:
    size: str
    blocks: int = 20
    threads: str = "1"

    @property
    def true_speedup(self) -> float:
        """Of the model with one block more."""
        return self.blocks / (self.blocks + 1)

    @property
    def overrides(self) -> list[str]:
        return [
            *("model=custom", f"model.factory={HERE / 'workloads.py'}:Repeated", "model.input_shape=[1]"),
            *(f"+model.kwargs.size={self.size}", f"+model.kwargs.blocks={self.blocks}", f"threads={self.threads}"),
        ]


@dataclass(frozen=True)
class Sweep:
    exit_status: int
    cells: list[dict[str, Any]]
    seconds: float  # all included
    timed_s: float  # inside the steps of the turns, for each cell
    checking_s: float


def sweep(*overrides: str, tracked: bool = False) -> Sweep:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "runner", *overrides, "hydra.sweep.dir=out"]
        started = time.perf_counter()
        done = subprocess.run(command + ["tracking=none"] * (not tracked), cwd=folder, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode in (1, 2, 3):
            raise RuntimeError(done.stdout + done.stderr)
        out = Path(folder, "out")
        cells = json.loads((out / "results.json").read_text())["cells"]
        timed_ms = sum(sum(turn) for replicate in replicates(out) for turn in replicate["turns_ms"])
        checking_s = sum(json.loads(file.read_text())["checking_s"] for file in out.glob("samples/*.json"))
        if kept := os.environ.get("KEEP_SWEEPS"):  # to try other statistics on them: `torch-matrix report --baseline`
            shutil.copytree(out, Path(kept, Path(folder).name))
    return Sweep(done.returncode, cells, seconds, timed_ms / 1000 / len(cells), checking_s)


def best(folder: Path, *overrides: str) -> tuple[dict[str, Any], float]:
    """The results of a search in `folder/out`, and its seconds."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "runner", "best", *overrides, "hydra.sweep.dir=out"]
    if (status := subprocess.run(command, cwd=folder, stdout=sys.stderr).returncode) not in (0, 5):
        raise RuntimeError(f"best exited with {status}")
    return json.loads((folder / "out/results.json").read_text()), time.perf_counter() - started


def replicates(folder: Path) -> Iterator[dict[str, Any]]:
    for file in folder.glob("samples/*.json"):
        for cell in json.loads(file.read_text())["cells"].values():
            yield from cell["replicates"]


def one_block_apart(workload: Workload, *overrides: str, with_peers: bool = False) -> list[dict[str, Any]]:
    ours = sweep(*workload.overrides, "+model.kwargs.extra=0,1", "versus=[model.kwargs.extra]", *overrides)
    speedups = {"torch-matrix": ours.cells[1]["speedup"]}
    if with_peers:
        speedups |= {name: peer(workload, ours.timed_s) for name, peer in PEERS.items()}
    about = {"size": workload.size, "threads": workload.threads, "truth": workload.true_speedup}
    return [{"method": name, **about, **found} for name, found in speedups.items()]


def _torch_benchmark(workload: Workload, seconds: float) -> dict[str, Any]:
    """It gives a median for each model, and neither an interval nor a verdict."""
    first, second = json.loads(_peer("torch", workload, 0, seconds))
    return {"value": first / second, "low": None, "high": None, "verdict": None}


def _fresh_processes(workload: Workload, seconds: float) -> dict[str, Any]:
    return _t_test(*(json.loads(_peer("loop", workload, extra, seconds)) for extra in (0, 1)))


def _pyperf(workload: Workload, seconds: float) -> dict[str, Any]:
    """Means and a t-test over its values, as `pyperf compare_to` has it."""
    import pyperf

    values = []
    with tempfile.TemporaryDirectory() as folder:
        for extra in 0, 1:
            _peer("pyperf", workload, extra, seconds, "--quiet", "--output", f"{folder}/{extra}.json")
            values.append(list(pyperf.Benchmark.load(f"{folder}/{extra}.json").get_values()))
    return _t_test(*values)


def _t_test(first: list[float], second: list[float]) -> dict[str, Any]:
    value = fmean(first) / fmean(second)
    error = math.sqrt(sum(variance(times) / len(times) / fmean(times) ** 2 for times in (first, second)))
    reach = math.exp(float(stdtrit(len(first) + len(second) - 2, 0.975)) * error)
    verdict = "faster" if value / reach > 1 else "slower" if value * reach < 1 else "inconclusive"
    return {"value": value, "low": value / reach, "high": value * reach, "verdict": verdict}


def _peer(method: str, workload: Workload, extra: int, seconds: float, *options: str) -> str:
    job = json.dumps([method, workload.size, workload.blocks, extra, seconds])
    return subprocess.run(
        [sys.executable, HERE / "peers.py", job, *options], capture_output=True, check=True, text=True
    ).stdout


PEERS = {"torch.utils.benchmark": _torch_benchmark, "pyperf": _pyperf, "one process after the other": _fresh_processes}

BURSTS = """
import os, random, time
parent = os.getppid()
while os.getppid() == parent:
    end = time.monotonic() + random.uniform(*{busy_s})
    while time.monotonic() < end:
        pass
    time.sleep(random.uniform(*{idle_s}))
"""


@contextlib.contextmanager
def bursts(busy_s: tuple[float, float] = (0.05, 1), idle_s: tuple[float, float] = (0.05, 1)) -> Iterator[None]:
    """Another process that loads one core now and then. The ranges are of the seconds of a burst, and of a pause."""
    with subprocess.Popen([sys.executable, "-c", BURSTS.format(busy_s=busy_s, idle_s=idle_s)]) as process:
        try:
            yield
        finally:
            process.kill()
