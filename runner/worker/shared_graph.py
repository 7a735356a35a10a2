"""One export for all the candidates of a search that convert the same graph: other runtimes, and quantizations."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.records.errors import CellError
from runner.ways.way import Example, Program
from runner.worker.data.user_data import shared_file
from runner.worker.recipe import hook
from runner.worker.tasks.build import reference_setup
from runner.worker.tasks.task import Task

NOTES = "graph.json"


def can_share(task: Task) -> bool:
    """Not in a sweep, which reports the time of each cell's own export. `keep_float` leaves marks in the graph."""
    return task.setup.as_shipped and hasattr(task.recipe.runtime, "admit") and not task.setup.keep_float


def exported_once(task: Task, weights: str, example: Example, export: Callable[[], Program]) -> Program:
    """The program that `export` gives. It is called only if no candidate has exported these weights this way yet."""
    runtime, facts, stored = task.recipe.runtime, task.ways.FACTS, hook(task.setup.mode, "StoredGraph")
    exported_from = reference_setup(task.setup).changed(threads="auto"), weights
    plain, fused = (shared_file("graph", *exported_from, kind) for kind in ("plain", "fused"))
    has_nothing_to_fuse = plain.with_suffix(".unfusable")
    if not (fused if runtime.fuses_attention and not has_nothing_to_fuse.exists() else plain).exists():
        program = export()
        _store(stored, program, facts, fused if runtime.has_fused else plain)
        if runtime.fuses_attention and not runtime.has_fused:
            has_nothing_to_fuse.touch()
    folder = fused if runtime.fuses_attention and fused.exists() else plain
    task.recipe.around(runtime.admit)(task.model, example)
    notes = json.loads((folder / NOTES).read_text())
    facts |= notes["facts"]
    return Program((stored(folder), example), notes["takes"], notes["layout"])


def _store(stored: Any, program: Program, facts: dict[str, Any], folder: Path) -> None:
    """The folder appears whole, since another candidate may be exporting beside this one."""
    own = folder.with_suffix(f".{os.getpid()}")
    own.mkdir()
    try:
        (own / NOTES).write_text(as_notes(program, facts=facts))
        stored(own).write(program.made[0])
        if not folder.exists():
            own.rename(folder)
    finally:
        shutil.rmtree(own, ignore_errors=True)


def as_notes(program: Program, **more: Any) -> str:
    return json.dumps({"takes": program.takes, "layout": program.layout, **more}, default=_refuse_constant)


def _refuse_constant(value: object) -> None:
    raise CellError("unsupported", f"the output holds a {type(value).__name__}, which a saved graph cannot return")
