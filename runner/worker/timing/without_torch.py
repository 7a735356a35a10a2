"""The memory of a runtime that serves without torch. Only a process of its own can show that."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from runner import system
from runner.recipes.source import source
from runner.records.protocol import BUILT_FOLDER
from runner.ways.layouts import layout_of
from runner.ways.structures import tensors
from runner.worker.preparation import NOTES, Preparation
from runner.worker.tasks.task import Task

SERVER = """
import json, runpy, sys
import numpy

folder, notes, layouts = json.load(open("job.json"))
best = runpy.run_path("served.py")
recipe = best["recipe"]()
recipe.set_up()
fast = recipe.entry(recipe.fast(recipe.restore(best["Path"](folder), notes["takes"], notes["layout"]), None))
for number, layout in [*enumerate(layouts)] * 2:
    args, kwargs = best["builder"](layout, False)(iter(numpy.load(f"{number}.npz").values()))
    fast(*args, **kwargs)
print(runpy.run_path(sys.argv[1])["peak_resident_bytes"]() / 2**20)
"""


def peak_mb(task: Task, preparation: Preparation) -> float | None:
    """The peak of a plain process that loads and calls the saved model. None if it needs torch."""
    is_alone = preparation.is_loaded and "torch" not in task.recipe.runtime.requires and not task.needs_model
    if not (is_alone and task.device.type == "cpu"):
        return None
    kept = Path(os.environ[BUILT_FOLDER], "peak.json")  # for the cell's later replicates
    if not kept.exists():
        own = kept.with_suffix(f".{os.getpid()}")
        own.write_text(_served(task, preparation.folder))
        own.replace(kept)
    return json.loads(kept.read_text())


def _served(task: Task, saved: Path) -> str:
    """Call it on each kind of batch. A model that cannot be called that way is served with torch."""
    batches = map(task.draw, range(1 + task.data.survey.required if task.data else len(task.batches)))
    notes = {key: value for key, value in json.loads((saved / NOTES).read_text()).items() if key != "facts"}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "served.py").write_text(source(task.setup, task.recipe_inputs), encoding="utf-8")
        layouts = []
        try:
            for number, batch in enumerate(batches):
                layouts.append(layout_of(task.inputs_of(batch), "inputs"))
                arrays = (tensor.numpy(force=True) for tensor in tensors(task.inputs_of(batch)))
                importlib.import_module("numpy").savez(Path(folder, f"{number}.npz"), *arrays)
            Path(folder, "job.json").write_text(json.dumps([str(saved), notes, layouts]))
            command = [sys.executable, "-c", SERVER, system.__file__]
            return subprocess.check_output(command, cwd=folder, text=True).splitlines()[-1]
        except (TypeError, NotImplementedError, subprocess.CalledProcessError):
            return "null"
