"""What the runner costs, in units of I: the time of importing torch and torchvision, measured in the same trial."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.rows import Figure, Row
from benchmarks.trials import replicates

RUNNER = (sys.executable, "-m", "runner")
FIRST_SWEEP = ("-m", "mode=eager,trace,script")
SMALL_MODELS = ("model=pointwise_mlp,simple_net", "task=inference", "mode=eager,trace,script")
THOUSAND_CELLS = (
    *("model=squeezenet1_0,resnet18,convnet,simple_net,pointwise_mlp", "task=inference,train"),
    *("batch_size=range(1,21)", "mode=eager,trace,script", "bailout_depth=0,1"),
)
TARGETS = {
    "each further cell of 48, beyond its steps": (0.2, "I"),
    "dry_run=true for 1,000 cells": (3, "I"),
    "--help": (0.3, "I"),
    "refusing a misspelt key": (0.3, "I"),
    "refusing a misspelt value": (0.3, "I"),
    "added to a step by the timing loop": (0.3, "µs"),
    "memory of all our processes (PSS)": (3, "GB"),
}


def seconds(command: tuple[str, ...], folder: str | None = None, status: int = 0) -> float:
    started = time.perf_counter()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != status:
        raise RuntimeError(done.stdout + done.stderr)
    return time.perf_counter() - started


def import_seconds() -> float:
    return median(seconds((sys.executable, "-c", "import torch, torchvision")) for _ in range(3))


def peak_gb(command: tuple[str, ...], folder: str, with_children: bool = True) -> float:
    peak = 0
    with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *(process.children(recursive=True) if with_children else [])]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.3)
    if process.returncode:
        raise RuntimeError(f"{command} exited with {process.returncode}")
    return peak / 1e9


def _beyond_steps(*overrides: str) -> float:
    """A sweep's time, less that of the calls that it recorded."""
    with tempfile.TemporaryDirectory() as folder:
        total = seconds((*RUNNER, *overrides, "hydra.sweep.dir=out"), folder)
        recorded = ([one["calls_ms"], one["lead_ins_ms"], *one["turns_ms"]] for one in replicates(Path(folder, "out")))
        return total - sum(sum(times) for lists in recorded for times in lists) / 1000


def _loop_microseconds() -> float:
    """The step time that is reported for a model that does nothing at all, its call included."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "idle.py").write_text(
            "import torch\nclass Idle(torch.nn.Module):\n    def forward(self, x): return x\n    __call__ = forward\n"
        )
        model = ("model=custom", "model.factory=idle.py:Idle", "model.input_shape=[1]")
        seconds((*RUNNER, *model, "measure=quick", "tracking=none", "hydra.sweep.dir=out"), folder)
        return 1000 * median(median(turn) for one in replicates(Path(folder, "out")) for turn in one["turns_ms"])


def _trial(_: int) -> list[dict[str, Any]]:
    unit = import_seconds()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as other:
        further = _beyond_steps(*SMALL_MODELS, "batch_size=range(1,9)") - _beyond_steps(
            "model=pointwise_mlp", SMALL_MODELS[2]
        )
        values = (
            further / 45 / unit,
            seconds((*RUNNER, *THOUSAND_CELLS, "dry_run=true"), folder) / unit,
            seconds((*RUNNER, "--help"), folder) / unit,
            seconds((*RUNNER, "batchsize=4"), folder, status=1) / unit,
            seconds((*RUNNER, "mode=eager,tarce"), folder, status=1) / unit,
            _loop_microseconds(),
            peak_gb((*RUNNER, *FIRST_SWEEP), other),  # apart, since watching memory takes time
        )
    return [{"I": unit, **dict(zip(TARGETS, values, strict=True))}]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    yield Figure("I", f"{median(one['I'] for one in found):.2f} s")
    for name, (limit, unit) in TARGETS.items():
        value = median(one[name] for one in found)
        yield Figure(name, f"{value:.2f} {unit}", f"at most {limit} {unit}", value <= limit)


ROWS = {"costs": Row(_trial, _summarize, trials=1, short_trials=1)}
