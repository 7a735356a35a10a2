"""What goes around the model in its folder: its code, the pipeline, the MLflow model and the manifest."""

import functools
import importlib.metadata
import json
import shutil
import traceback
from pathlib import Path
from typing import Any

from runner.recipes import serving
from runner.recipes.source import exported_names
from runner.records.machine import Resolved
from runner.records.samples import PipelineTrial
from runner.ways.folder import file_digest
from runner.worker import error_kinds, stages
from runner.worker.hand_over import mlflow_model
from runner.worker.hand_over.generating import WrittenGeneration
from runner.worker.hand_over.pipeline import WrittenPipeline
from runner.worker.hand_over.plan import NoPipelineError
from runner.worker.hand_over.sample import outputs_by_name, sample_call
from runner.worker.tasks.generate import Generate
from runner.worker.tasks.task import Task

NEEDS_A_DATASET = "it takes a search with model.dataset, to predict or generate with a model of hf, timm or torchvision"

_packages_by_module = functools.cache(importlib.metadata.packages_distributions)  # it takes a second


class Contents:
    """A pipeline that fails is left out, since that is no fault of the winner's."""

    def __init__(self, task: Task, exact: Task, folder: Path, manifest: dict[str, Any]) -> None:
        self._setup, self._exact, self._folder, self._manifest = task.setup, exact, folder, manifest
        self._recipe = (folder / "best.py").read_text(encoding="utf-8")
        self._first_files = set(folder.iterdir())
        self._takes_arrays = "torch" not in manifest["requires"]
        self._pipeline: WrittenPipeline | WrittenGeneration | None = None
        self.no_mlflow_model: str | None = None
        manifest |= {"pipeline": None, "no_pipeline": NEEDS_A_DATASET, "mlflow": None}

    def add_pipeline(self) -> None:
        options, manifest = self._setup.model.options, self._manifest
        if (
            not options.get("dataset")
            or self._setup.task.code not in ("inference", "generate")
            or options.get("method")
        ):
            return
        stages.announce("checking the pipeline")
        try:
            how = self._folder, bool(manifest["saved"]), self._takes_arrays
            if isinstance(self._exact, Generate):
                self._pipeline = WrittenGeneration(self._exact, *how)
            else:
                self._pipeline = WrittenPipeline(self._setup, self._exact, *how)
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
        packages = [*manifest["requires"].values(), *map(package_of, self._pipeline.modules if self._pipeline else ())]
        pins = (f"{package}=={version.partition('+')[0]}\n" for package, version in packages)
        (folder / "requirements.txt").write_text("".join(dict.fromkeys(pins)))
        self._write_mlflow_model()
        names = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
        names = [name for name in names if name != "manifest.json" and "__pycache__" not in name]
        manifest["editable"] = [name for name in names if name.endswith(mlflow_model.EDITABLE)]
        manifest["files"] = {name: file_digest(folder / name) for name in names if name not in manifest["editable"]}
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=2))

    def _write_mlflow_model(self) -> None:
        manifest = self._manifest
        if self._pipeline:
            mlflow_model.write_for_pipeline(self._folder, self._pipeline.entry)
            return
        self.no_mlflow_model = mlflow_model.why_not_for_tensors(manifest)
        if not self.no_mlflow_model:
            example = sample_call(self._exact, is_saved=True)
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


def package_of(module: str) -> tuple[str, str]:
    package = _packages_by_module().get(module, [module])[0]
    return package, importlib.metadata.version(package)
