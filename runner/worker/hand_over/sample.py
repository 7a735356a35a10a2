"""One call with the exact model's output, by which the folder is tried."""

import importlib
import json
import re
import traceback
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import CellError
from runner.ways.layouts import layout_of
from runner.ways.structures import is_array, is_tensor, leaves
from runner.ways.way import Example
from runner.worker import error_kinds
from runner.worker.check.error import largest_error, ordinary_sizes
from runner.worker.data.ranges import at_sizes
from runner.worker.data.source import seed_everything
from runner.worker.tasks.task import Task

SMALLEST_TOLERANCE, ALLOWANCE = 1e-3, 3  # ALLOWANCE multiplies the error of the program that was checked
SAMPLE_ROWS = 2
MOST_ERROR_OF_AN_EXACT_WAY = 0.6  # the most that the check puts down to rounding


def sample_call(task: Task, is_saved: bool) -> Example:
    """The call by which a folder is tried. A saved graph that takes any rows gets few: their output can be huge."""
    free = task.ranges if is_saved and task.takes_any_size else []
    rows = next((one for one in free if all(axis == 0 for _, axis in one.places)), None)
    if not rows or not rows.least <= SAMPLE_ROWS < rows.seen[0]:
        return task.sample_call()
    return Example(*at_sizes([task.example()], [rows], [SAMPLE_ROWS]).inputs, trains=False)


def save_sample(task: Task, exact: Task, file: Path, is_saved: bool) -> dict[str, Any] | None:
    """Save one input with the exact model's output, and return their entry for the manifest.

    None if they cannot be stored, or if the user's step never calls the model.
    """
    try:
        example = sample_call(task, is_saved)
        inputs = json.loads(json.dumps(layout_of(example.inputs, "inputs")))
        first, again = (arrays_in(_output(exact, example, seed)) for seed in (0, 1))
        error = largest_error(_output(task, example, 0), first)
        tolerance = None if largest_error(again, first) else max(SMALLEST_TOLERANCE, ALLOWANCE * error)
        if (
            tolerance
            and error > MOST_ERROR_OF_AN_EXACT_WAY
            and not (task.setup.is_lossy or task.setup.limit.allows_loss)
        ):
            raise CellError("wrong", f"on the sample it is off by {error:.2g} from the model, built once more")
        flat = [*example.copied().tensors, *first]
        if file.suffix == ".pt":
            torch.save(flat, file)
        else:
            importlib.import_module("numpy").savez(file, *(tensor.numpy(force=True) for tensor in flat))
    except Exception as error:
        if isinstance(error, CellError) or error_kinds.is_out_of_memory(error) or error_kinds.is_disk_full(error):
            raise
        traceback.print_exc()
        return None
    return {"file": file.name, "inputs": inputs, "sizes": ordinary_sizes(first), "tolerance": tolerance}


def outputs_by_name(exact: Task, example: Example) -> dict[str, torch.Tensor]:
    output = _output(exact, example, 0)
    paths = (path for path, leaf in leaves(output) if is_tensor(leaf) or is_array(leaf))
    return dict(zip((".".join(re.findall(r"\w+", path)) for path in paths), arrays_in(output), strict=True))


def _output(task: Task, example: Example, seed: int) -> Any:
    copied = example.copied()
    with task.running(), torch.set_grad_enabled(torch.is_grad_enabled() and task.call_has_gradients is not False):
        task.state.rewind()
        seed_everything(seed)
        return task.recipe.entry(task.call)(*copied.args, **copied.kwargs)


def arrays_in(output: Any) -> list[torch.Tensor]:
    found = (leaf for _, leaf in leaves(output) if is_tensor(leaf) or is_array(leaf))
    return [torch.as_tensor(leaf).detach().clone() for leaf in found]
