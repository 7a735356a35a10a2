"""`torch-matrix doctor`"""

import argparse
import math
import os
import shutil
from pathlib import Path
from statistics import median

from runner.analysis.summary import summarize
from runner.engine.jobs.group import measure_group
from runner.machine import host
from runner.machine.misfits import misfits
from runner.machine.scratch import Scratch
from runner.matrix import app
from runner.matrix.cells import plan
from runner.processes.pool import Pool
from runner.records.applicability import DOCTOR
from runner.records.machine import Machine
from runner.records.results import Cell, Job
from runner.render.formats import terminal
from runner.render.progress import Progress
from runner.render.sweep import sections, tables
from runner.render.sweep.blocks import Line, Table
from runner.storage import trust
from runner.workloads.script.sandboxes import mechanisms

SELF_COMPARISON = ["model=pointwise_mlp", "batch_size=256", "label=a,b,c"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="such as measure=careful or a model")


def run(arguments: argparse.Namespace) -> int:
    typed = {override.partition("=")[0] for override in arguments.overrides}
    untyped = [override for override in SELF_COMPARISON if override.partition("=")[0] not in typed]
    kept = SELF_COMPARISON[-1:] if "model" in typed else untyped
    matrix = app.load_matrix([*kept, *arguments.overrides], DOCTOR)
    assert matrix
    setups, progress = [draft.setup for draft in matrix.drafts], Progress()
    with Pool(setups, progress.say, trust.import_folder(setups)) as pool, Scratch() as scratch:
        machine = pool.machines()[setups[0].interpreter]
        terminal.show([_machine_table(machine), [Line("problem", text) for text in misfits(machine.packages)], []])
        groups, cells = plan(matrix.drafts, matrix.versus, pool.machines())
        cells = [cell for cell in cells if cell.group == groups[0].id]

        def show(sets: int, share: float) -> None:
            progress.update(share, "comparing a cell with itself")

        samples = measure_group(Job(str(scratch), groups[0].id, cells), pool, show, progress.say)
    progress.clear()
    cells = summarize(groups[0], cells, samples)[1]
    if not any(cell.speedup for cell in cells):
        terminal.show([sections.problems(cells)])
        return 3
    noise = [Line("finding", f.message) for f in cells[0].findings if f.code in ("noisy_machine", "throttled")]
    terminal.show([tables.speed(cells), [Line("answer", _resolution(cells)), *noise]])
    return 0


def _machine_table(machine: Machine) -> Table:
    found = machine.environment | host.describe(None, machine.packages)
    compiler = shutil.which(os.environ.get("CXX", "g++")) or (None if "CXX" in os.environ else shutil.which("clang++"))
    rows = {
        "torch": f"{found['torch_build']}, Python {found['python']}",
        "devices": ", ".join(f"{d} ({machine.gpu_names[d]})" if d in machine.gpu_names else d for d in machine.devices),
        **({"unusable GPU": machine.gpu_problem} if machine.gpu_problem else {}),
        "CPU": f"{found['cpu']} ({found['cpu_capability']}), {found['usable_cores']} usable cores",
        "CUDA build": found["cuda"] or "none",
        "NVIDIA driver": f"{found['driver']}, for CUDA up to {found['driver_cuda']}" if found["driver"] else "none",
        "C++ compiler": compiler or "none: compile and aoti will be unsupported on the CPU",
        "CUDA toolkit": _cuda_toolkit() or "none: aoti will be unsupported on a GPU",
        "Triton": _triton(machine.packages) or "none: compile and aoti will be unsupported on a GPU",
        "TorchScript": machine.torchscript,
        "scripts": _protection(),
    }
    return Table(["this machine", "has"], [list(row) for row in rows.items()], (0, 1))


def _protection() -> str:
    offered = mechanisms.offered()
    return {
        "overlay": "an overlay, which throws their writes away",
        "landlock": f"Landlock, which refuses writes outside a copy of their project, since {offered.obstacles}",
        "none": f"no protection, so they need task.protect=false: {offered.obstacles}",
    }[offered.mechanism]


def _cuda_toolkit() -> str | None:
    """Find the CUDA toolkit's folder, looking where torch does and in the same order."""
    nvcc = shutil.which("nvcc")
    named = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    if named:
        home = Path(named)
    elif nvcc:
        home = Path(nvcc).parent.parent
    else:
        home = Path("/usr/local/cuda")
    return str(home) if home.is_dir() else None


def _triton(packages: dict[str, str]) -> str | None:
    return next((version for name, version in packages.items() if "triton" in name.lower().split("-")), None)


def _resolution(cells: list[Cell]) -> str:
    """Describe the smallest resolvable difference: 2.5 half-widths, which gets a verdict about nine times in ten."""
    half_width = median(math.log(cell.speedup.high / cell.speedup.value) for cell in cells if cell.speedup)
    return (
        f"Compared with itself, a cell's speedup was known to ±{math.expm1(half_width):.1%}. With these settings, and "
        f"while the machine stays as it is, expect to resolve differences from about "
        f"{math.expm1(2.5 * half_width):.1%} up."
    )
