"""Do a loader's steps and generation read as in a plain program, and how soon does a notebook get its answer?"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from statistics import median
from typing import Any

from benchmarks import trials
from benchmarks.rows import Figure, Row

Found = list[dict[str, Any]]

CODE = trials.HERE / "own_steps.py"
LOADERS = {  # workers, rows, and whether it computes
    "2 workers that wait": (2, 3200, 0),
    "the same, with epochs of 10 batches": (2, 160, 0),
    "1 worker that computes": (1, 3200, 1),
    "no workers": (0, 3200, 0),
}
GENERATORS = ("distilbert/distilgpt2", "google-t5/t5-small")
NOTEBOOK = """
import time, torch, runner
functions = {"fused": torch.nn.functional.silu, "unfused": lambda x: x * x.sigmoid()}
seconds = []
for _ in range(6):
    started = time.perf_counter()
    assert runner.sweep(functions, torch.randn(64, 256), measure="quick").cells[1].speedup
    seconds.append(time.perf_counter() - started)
print(seconds)
"""


def _python(*arguments: object) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return json.loads(subprocess.check_output([sys.executable, *map(str, arguments)], cwd=folder))


def _loader(number: int) -> Found:
    name, values = list(LOADERS.items())[number % len(LOADERS)]
    model = ["model=custom", f"model.factory={CODE}:build", f"model.data={CODE}:data", "batch_size=16", "threads=1"]
    arguments = (f"+model.data_kwargs.{k}={v}" for k, v in zip(("workers", "rows", "computes"), values, strict=True))
    model += ["allocator=system"]  # as in the plain loop; under `steady`, a worker that computes is a tenth faster
    before_ms = _python(CODE, *values)
    (cell,) = trials.sweep(*model, *arguments, "task=train", "model.loss=torch.nn:CrossEntropyLoss").cells
    return [{"name": name, "ratio": cell["step_ms"]["mean"] / ((before_ms + _python(CODE, *values)) / 2)}]


def _generation(number: int) -> Found:
    name = GENERATORS[number % len(GENERATORS)]
    model = "model=hf", f"model.name={name}", "model.pretrained=true", "model.sequence_length=32"
    tasks = "task=generate,custom", f"task.function={CODE}:plain_generate", "task.new_tokens=16", "versus=[task]"
    speedup = trials.sweep(*model, *tasks, "requires_grad=no_grad").cells[1]["speedup"]
    return [{"name": name, "ratio": speedup["value"]}]


def _within(limit: float, found: Found) -> Iterator[Figure]:
    for one in found:
        is_met = abs(one["ratio"] - 1) <= limit
        yield Figure(f"{one['name']}: our time over the plain one", f"{one['ratio']:.3f}", f"±{limit:.0%}", is_met)


def _later_calls(found: Found) -> Iterator[Figure]:
    first, *later = (one["seconds"] for one in found)
    measured = f"median {median(later):.1f} s, longest {max(later):.1f} s; the first took {first:.1f} s"
    yield Figure("later calls", measured, "3 s", max(later) <= 3)


ROWS = {
    "loader": Row(_loader, lambda found: _within(0.1, found), len(LOADERS), 1),
    "generation": Row(_generation, lambda found: _within(0.05, found), len(GENERATORS), 1),
    "notebook": Row(lambda _: [{"seconds": one} for one in _python("-c", NOTEBOOK)], _later_calls, 1, 1),
}
