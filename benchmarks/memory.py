"""Is a cell's peak memory that of a plain program, in a search whose templates have imported every runtime?"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import trials
from benchmarks.rows import Figure, Row

PLAIN = trials.HERE / "plain_memory.py"
SEARCH = "batch_size=8", "mode=eager,onnx", "limit.memory_mb=9000", "measure.budget_s=2", "tracking=none"
PLAIN_EAGER = "requires_grad=no_grad", "memory_format=contiguous"  # so that onnx wins, and its file is handed over
MAPPED = "model=custom", f"model.factory={PLAIN}:mapped", "model.input_shape=[2048]"
SAVE = f"import runpy, torch; torch.save(runpy.run_path({str(PLAIN)!r})['layers']().state_dict(), 'weights.pt')"


def _peaks_mb(folder: str, *model: str) -> dict[str, float]:
    cells = trials.best(Path(folder), *model, *SEARCH, *PLAIN_EAGER)[0]["cells"]
    return {cell["name"]: cell["peak_process_mb"] for cell in cells}


def _plain_mb(folder: str, *arguments: str) -> float:
    return float(subprocess.check_output([sys.executable, PLAIN, *arguments], cwd=folder))


def _trial(_: int) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        subprocess.run([sys.executable, "-c", SAVE], cwd=second, check=True)
        resnet, mapped = _peaks_mb(first, "model=resnet18"), _peaks_mb(second, *MAPPED)
        (swept,) = trials.sweep("model=resnet18", "batch_size=8").cells
        return [
            {"name": "eager", "ours": resnet["eager"], "plain": _plain_mb(first, "eager")},
            {"name": "eager, in a sweep", "ours": swept["peak_process_mb"], "plain": _plain_mb(first, "eager")},
            {"name": "mapped weights", "ours": mapped["eager"], "plain": _plain_mb(second, "mapped")},
            {"name": "ONNX Runtime", "ours": resnet["onnx"], "plain": _plain_mb(first, "onnx", "out/best/model.onnx")},
        ]


def _summarize(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for one in found:
        ratio = one["ours"] / one["plain"]
        measured = f"{ratio:.3f} ({one['ours']:.0f} MB against {one['plain']:.0f})"
        yield Figure(f"{one['name']}: our peak over a plain program's", measured, "±10%", abs(ratio - 1) <= 0.1)


ROWS = {"memory": Row(_trial, _summarize, 1, 1)}
