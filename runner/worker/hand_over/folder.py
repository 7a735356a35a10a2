"""Filling the folder with the very file that was timed, and trying it."""

import platform
import runpy
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import CellError
from runner.records.machine import Resolved
from runner.records.samples import HandedOver
from runner.ways.aliases import unwrapped
from runner.ways.arguments import in_words, ranges_of
from runner.ways.cpu import cpu_features
from runner.ways.loading import weights_digest
from runner.ways.way import Example
from runner.worker import error_kinds
from runner.worker.check.references import has_random_weights
from runner.worker.hand_over.contents import NEEDS_A_DATASET, Contents, package_of
from runner.worker.hand_over.rows import any_rows
from runner.worker.hand_over.sample import save_sample
from runner.worker.preparation import NOTES, Preparation
from runner.worker.recipe import hook
from runner.worker.tasks.build import build_reference, in_eager, reference_setup
from runner.worker.tasks.task import Task

MOST_NEAR_TIES = 0.5  # an exact way's greedy text parts from transformers' only at a near tie, and those are rare


def hand_over(
    task: Task, preparation: Preparation, resolved: Resolved, folder: Path, way: str, summary: str
) -> HandedOver:
    with task.running():
        task.state.rewind()
    if preparation.is_loaded and preparation.notes["weights"] != weights_digest(task.written):
        shutil.rmtree(preparation.folder)  # the factory ignores the seed, and the sample is of this model
        preparation.run()
    exact = _exact(task, is_untouched=preparation.is_loaded and not preparation.has_captured)
    manifest: dict[str, Any] = {"way": way, "summary": summary}
    manifest |= _with_the_model(task, exact, preparation, folder)
    contents = Contents(task, exact, folder, manifest)
    contents.add_pipeline()
    contents.write(resolved)
    if manifest["saved"]:
        _try_saved(folder)
        hook(task.setup.mode, "unload")(preparation.program.made)
    trial = contents.try_pipeline(resolved)
    if trial and trial.gives == "text" and trial.likeness <= MOST_NEAR_TIES and not task.setup.is_lossy:
        raise CellError("wrong", f"its pipeline gives transformers' text for only {trial.likeness:.0%} of the inputs")
    if not manifest["saved"]:
        _try_with_model(folder, exact, None if manifest["sample"] else task.model_call())
    takes = manifest["takes"] or {"arguments": {}}
    accepts = [f"{path}: {in_words(kind, ranges_of(takes, path))}" for path, kind in takes["arguments"].items()]
    return HandedOver(
        manifest["saved"],
        accepts,
        manifest["random_weights"],
        unsaved=task.ways.FACTS.get("unsaved"),
        needs_example=bool(accepts and not manifest["sample"]),
        piece_rows=manifest["any_rows"] and manifest["any_rows"]["piece"][1],
        pipeline=trial,
        no_pipeline=None if manifest["no_pipeline"] == NEEDS_A_DATASET else manifest["no_pipeline"],
        is_mlflow_model=not contents.no_mlflow_model,
        no_mlflow_model=contents.no_mlflow_model,
    )


def _with_the_model(task: Task, exact: Task, preparation: Preparation, folder: Path) -> dict[str, Any]:
    """Put the sample and the saved model in the folder, and return what the manifest says of them."""
    setup, facts, runtime, program = task.setup, task.ways.FACTS, task.recipe.runtime, preparation.program
    needs_torch = not preparation.is_loaded or "torch" in runtime.requires
    sample = save_sample(task, exact, folder / ("sample.pt" if needs_torch else "sample.npz"), preparation.is_loaded)
    saved = runtime.file if preparation.is_loaded and sample else None  # a saved file is tested on the sample
    if saved:
        for file in (file for file in preparation.folder.iterdir() if file.name != NOTES):
            shutil.copyfile(file, folder / file.name)  # not the permissions: an exporter may make a file owner-only
    to_build = ["torch", *setup.mode.traits.packages]
    if setup.quantizes_by_torchao:
        to_build.append("torchao")
    modules = [*runtime.requires, *facts.get("operators_from", ())] if saved else to_build
    may_be_split = saved and runtime.is_flat and setup.task.code == "inference"
    return {
        "random_weights": bool(has_random_weights(task)),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "requires": {module: package_of(module) for module in modules},
        "operators_from": facts.get("operators_from", []),
        "gpu": torch.cuda.get_device_name(task.device) if task.device.type == "cuda" else None,
        "cpu_features": cpu_features(),
        "needs_vnni": bool(saved and facts.get("needs_vnni")),
        "threads": torch.get_num_threads(),
        "instances": setup.instances,
        "saved": saved,
        "weights": preparation.notes["weights"] if saved else None,
        "takes": program.takes,
        "any_rows": any_rows(exact, program.takes) if may_be_split else None,
        "layout": program.layout if saved else None,
        "sample": sample,
    }


def _exact(task: Task, is_untouched: bool) -> Task:
    """Eager without loss. A model that no mode has touched serves for that, and saves a copy of the weights."""
    setup = task.setup.lossless
    if is_untouched and reference_setup(task.setup) == reference_setup(setup):
        return in_eager(type(task)(reference_setup(setup), task.source, task.device))
    exact = build_reference(setup, task.device)
    if exact.initial_weights != task.initial_weights:
        exact.take_weights_of(task)
    return exact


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
