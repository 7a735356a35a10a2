"""Filling the folder with the very file that was timed, its manifest and its code, and trying it."""

import functools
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

from runner.recipes import serving
from runner.recipes.source import exported_names
from runner.records.errors import CellError
from runner.records.machine import Resolved
from runner.records.samples import HandedOver, PipelineTrial
from runner.ways.aliases import unwrapped
from runner.ways.arguments import in_words, ranges_of
from runner.ways.cpu import cpu_features
from runner.ways.folder import file_digest
from runner.ways.loading import weights_digest
from runner.ways.way import Example
from runner.worker import error_kinds, stages
from runner.worker.check.references import has_random_weights
from runner.worker.hand_over import mlflow_model
from runner.worker.hand_over.pipeline import WrittenPipeline
from runner.worker.hand_over.plan import NoPipelineError
from runner.worker.hand_over.rows import any_rows
from runner.worker.hand_over.sample import outputs_by_name, save_sample
from runner.worker.preparation import NOTES, Preparation
from runner.worker.tasks.build import build_reference, in_eager, reference_setup
from runner.worker.tasks.task import Task

NEEDS_A_DATASET = "it takes a search with model.dataset, for inference with a model of hf, timm or torchvision"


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
    trial = contents.try_pipeline(resolved)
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
    sample = save_sample(task, exact, folder / ("sample.pt" if needs_torch else "sample.npz"))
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
        "requires": {module: _package(module) for module in modules},
        "operators_from": facts.get("operators_from", []),
        "gpu": torch.cuda.get_device_name(task.device) if task.device.type == "cuda" else None,
        "cpu_features": cpu_features(),
        "threads": torch.get_num_threads(),
        "instances": setup.instances,
        "saved": saved,
        "weights": preparation.notes["weights"] if saved else None,
        "takes": program.takes,
        "any_rows": any_rows(exact, program.takes) if may_be_split else None,
        "layout": program.layout if saved else None,
        "sample": sample,
    }


class Contents:
    """What goes around the model. A pipeline that fails is left out, since that is no fault of the winner's."""

    def __init__(self, task: Task, exact: Task, folder: Path, manifest: dict[str, Any]) -> None:
        self._setup, self._exact, self._folder, self._manifest = task.setup, exact, folder, manifest
        self._recipe = (folder / "best.py").read_text(encoding="utf-8")
        self._first_files = set(folder.iterdir())
        self._takes_arrays = "torch" not in manifest["requires"]
        self._pipeline: WrittenPipeline | None = None
        self.no_mlflow_model: str | None = None
        manifest |= {"pipeline": None, "no_pipeline": NEEDS_A_DATASET, "mlflow": None}

    def add_pipeline(self) -> None:
        options, manifest = self._setup.model.options, self._manifest
        if not options.get("dataset") or self._setup.task.code != "inference" or options.get("method"):
            return
        stages.announce("checking the pipeline")
        try:
            self._pipeline = WrittenPipeline(
                self._setup, self._exact, self._folder, bool(manifest["saved"]), self._takes_arrays
            )
            manifest |= {"pipeline": self._pipeline.entry, "no_pipeline": None}
        except Exception as error:
            self._leave_out_pipeline(error)

    def try_pipeline(self, resolved: Resolved) -> PipelineTrial | None:
        if not self._pipeline:
            return None
        stages.announce("timing the pipeline")
        try:
            return self._pipeline.tried(self._manifest["takes"] if self._manifest["saved"] else None)
        except Exception as error:
            self._leave_out_pipeline(error)
            self.write(resolved)
            return None

    def write(self, resolved: Resolved) -> None:
        folder, manifest = self._folder, self._manifest
        if self._takes_arrays and serving.can_serve(self._setup):
            (folder / serving.RECIPE).write_text(self._recipe, encoding="utf-8")
            (folder / "best.py").write_text(serving.source(self._setup, resolved, manifest), encoding="utf-8")
        (folder / "__init__.py").write_text(f"from .best import {', '.join(exported_names(self._setup))}\n")
        packages = [*manifest["requires"].values(), *map(_package, self._pipeline.modules if self._pipeline else ())]
        pins = (f"{package}=={version.partition('+')[0]}\n" for package, version in packages)
        (folder / "requirements.txt").write_text("".join(dict.fromkeys(pins)))
        self._write_mlflow_model()
        names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
        names = [name for name in names if name != "manifest.json" and "__pycache__" not in name]
        manifest["texts"] = [name for name in names if name.endswith(mlflow_model.EDITABLE)]
        manifest["files"] = {name: file_digest(folder / name) for name in names if name not in manifest["texts"]}
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=2))

    def _write_mlflow_model(self) -> None:
        manifest = self._manifest
        if self._pipeline:
            mlflow_model.write_for_pipeline(self._folder, self._pipeline.entry)
            return
        self.no_mlflow_model = mlflow_model.why_not_for_tensors(manifest)
        if not self.no_mlflow_model:
            example = self._exact.model_call()
            outputs = outputs_by_name(self._exact, example)
            manifest["mlflow"] = mlflow_model.write_for_tensors(self._folder, manifest, len(example.args), outputs)

    def _leave_out_pipeline(self, error: Exception) -> None:
        if error_kinds.is_infrastructure_error(error):
            raise error
        traceback.print_exc()
        reason = str(error) if isinstance(error, NoPipelineError) else f"it failed: {error_kinds.one_line(error)}"
        self._pipeline = None
        self._manifest |= {"pipeline": None, "no_pipeline": reason.rstrip(".")}
        for added in set(self._folder.iterdir()) - self._first_files:
            shutil.rmtree(added) if added.is_dir() else added.unlink()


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
