"""Filling the output folder of `best` with the very file that was timed, and testing it as a user would."""

import functools
import importlib
import importlib.metadata
import json
import platform
import runpy
import shutil
import subprocess
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import CellError
from runner.records.samples import HandedOver
from runner.ways.aliases import unwrapped
from runner.ways.arguments import in_words, ranges_of
from runner.ways.cpu import cpu_features
from runner.ways.folder import file_digest, weights_digest
from runner.ways.layouts import layout_of
from runner.ways.structures import is_array, is_tensor, leaves
from runner.ways.way import Example
from runner.worker import error_kinds
from runner.worker.check.error import largest_error, ordinary_sizes
from runner.worker.check.references import has_random_weights
from runner.worker.data.source import seed_everything
from runner.worker.preparation import NOTES, Preparation
from runner.worker.tasks.build import build_reference, in_eager, reference_setup
from runner.worker.tasks.task import Task

SMALLEST_TOLERANCE, ALLOWANCE = 1e-3, 3  # ALLOWANCE multiplies the error of the program that was checked


def hand_over(task: Task, preparation: Preparation, folder: Path, way: str, summary: str) -> HandedOver:
    setup, facts = task.setup, task.ways.FACTS
    with task.running():
        task.state.rewind()
    if preparation.is_loaded and preparation.notes["weights"] != weights_digest(task.written):
        shutil.rmtree(preparation.folder)  # the factory ignores the seed, and the sample is of this model
        preparation.run()
    exact = _exact(task, is_untouched=preparation.is_loaded and not preparation.has_captured)
    runtime, program = task.recipe.runtime, preparation.program
    needs_torch = not preparation.is_loaded or "torch" in runtime.requires
    sample = _sample(task, exact, folder / ("sample.pt" if needs_torch else "sample.npz"))
    saved = runtime.file if preparation.is_loaded and sample else None  # a saved file is tested on the sample
    if saved:
        for file in (file for file in preparation.folder.iterdir() if file.name != NOTES):
            shutil.copyfile(file, folder / file.name)  # not the permissions: an exporter may make a file owner-only
    to_build = ["torch", *setup.mode.traits.packages]
    if setup.quantizes_by_torchao:
        to_build.append("torchao")
    modules = [*task.recipe.runtime.requires, *facts.get("operators_from", ())] if saved else to_build
    requires = {module: _package(module) for module in modules}
    manifest = {
        "way": way,
        "summary": summary,
        "random_weights": has_random_weights(task),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "requires": requires,
        "operators_from": facts.get("operators_from", []),
        "gpu": torch.cuda.get_device_name(task.device) if task.device.type == "cuda" else None,
        "cpu_features": cpu_features(),
        "threads": torch.get_num_threads(),
        "instances": setup.instances,
        "saved": saved,
        "weights": preparation.notes["weights"] if saved else None,
        "takes": program.takes,
        "layout": program.layout if saved else None,
        "sample": sample,
        "files": {file.name: file_digest(file) for file in sorted(folder.iterdir()) if file.name != "best.py"},
    }
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2))
    pins = (f"{package}=={version.partition('+')[0]}\n" for package, version in requires.values())
    (folder / "requirements.txt").write_text("".join(pins))
    exported = "INSTANCES, pin, check, load, prepare" if setup.instances > 1 else "check, load, prepare"
    (folder / "__init__.py").write_text(f"from .best import {exported}\n")
    if saved:
        _try_saved(folder)
    else:
        _try_with_model(folder, exact, None if sample else task.model_call())
    takes = program.takes or {"arguments": {}}
    accepts = [f"{path}: {in_words(kind, ranges_of(takes, path))}" for path, kind in takes["arguments"].items()]
    return HandedOver(
        saved, accepts, bool(manifest["random_weights"]), facts.get("unsaved"), bool(accepts and not sample)
    )


def _exact(task: Task, is_untouched: bool) -> Task:
    """Eager without loss. A model that no mode has touched serves for that, and saves a copy of the weights."""
    setup = task.setup.lossless
    if is_untouched and reference_setup(task.setup) == reference_setup(setup):
        return in_eager(type(task)(reference_setup(setup), task.source, task.device))
    exact = build_reference(setup, task.device)
    if exact.initial_weights != task.initial_weights:
        exact.take_weights_of(task)
    return exact


_packages_by_module = functools.cache(importlib.metadata.packages_distributions)  # it takes a second


def _package(module: str) -> tuple[str, str]:
    package = _packages_by_module().get(module, [module])[0]
    return package, importlib.metadata.version(package)


def _sample(task: Task, exact: Task, file: Path) -> dict[str, Any] | None:
    """Save one input with the exact model's output, and return their entry for the manifest.

    None if they cannot be stored, or if the user's step never calls the model.
    """
    try:
        example = task.model_call()
        inputs = json.loads(json.dumps(layout_of(example.inputs, "inputs")))
        first, again = (_arrays(_output(exact, example, seed)) for seed in (0, 1))
        error = largest_error(_output(task, example, 0), first)
        tolerance = None if largest_error(again, first) else max(SMALLEST_TOLERANCE, ALLOWANCE * error)
        flat = [*example.copied().tensors, *first]
        if file.suffix == ".pt":
            torch.save(flat, file)
        else:
            importlib.import_module("numpy").savez(file, *(tensor.numpy(force=True) for tensor in flat))
    except Exception as error:
        if error_kinds.is_out_of_memory(error) or error_kinds.is_disk_full(error):
            raise
        traceback.print_exc()
        return None
    return {"file": file.name, "inputs": inputs, "sizes": ordinary_sizes(first), "tolerance": tolerance}


def _output(task: Task, example: Example, seed: int) -> Any:
    copied = example.copied()
    with task.running(), torch.set_grad_enabled(torch.is_grad_enabled() and task.call_has_gradients is not False):
        task.state.rewind()
        seed_everything(seed)
        return task.recipe.entry(task.call)(*copied.args, **copied.kwargs)


def _arrays(output: Any) -> list[torch.Tensor]:
    found = (leaf for _, leaf in leaves(output) if is_tensor(leaf) or is_array(leaf))
    return [torch.as_tensor(leaf).detach().clone() for leaf in found]


def _try_saved(folder: Path) -> None:
    done = subprocess.run([sys.executable, "best.py"], cwd=folder, capture_output=True, text=True, errors="replace")
    print(done.stdout, done.stderr)
    if done.returncode:
        raise CellError("failed", done.stderr.strip().rpartition("\n")[2] or f"it exited with {done.returncode}")


def _try_with_model(folder: Path, exact: Task, example: Example | None) -> None:
    """Run the folder's `best.py` on the exact model: `check`, or `prepare` on `example` if there is no sample."""
    with exact.running():
        exact.state.rewind()
    try:
        best, model = runpy.run_path(str(folder / "best.py")), unwrapped(exact.written)
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "This call goes to the model")
            best["prepare"](model, *example.args, **example.kwargs) if example else best["check"](model)
    except Exception as error:
        raise CellError("failed", error_kinds.one_line(error)) from error
