"""Keeping a script's experiment trackers from recording its many short runs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runner.workloads.script.ways.patching import wrap
from runner.workloads.script.worker.import_hooks import when_imported


def silence_trackers(folder: Path) -> None:
    """Weights & Biases is turned off. MLflow and TensorBoard write to `folder`, whatever the script tells them."""
    store = (folder / "mlruns").as_uri()
    os.environ.update(WANDB_MODE="disabled", MLFLOW_TRACKING_URI=store, MLFLOW_ALLOW_FILE_STORE="true")
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

    def disabled(init: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return init(*args, **kwargs | {"mode": "disabled"})

    def own_store(get: Callable[..., Any], registry: Any, *_: Any, **__: Any) -> Any:
        return get(registry, store)

    def own_folder(init: Callable[..., Any], writer: Any, logdir: str, *args: Any, **kwargs: Any) -> None:
        if "://" not in str(logdir):
            Path(logdir).mkdir(parents=True, exist_ok=True)  # scripts put files of their own there
        init(writer, str(folder / "tensorboard"), *args, **kwargs)

    when_imported("wandb", lambda module: wrap(module, "init", disabled))
    registry = "mlflow.tracking._tracking_service.registry"
    when_imported(registry, lambda module: wrap(module.TrackingStoreRegistry, "get_store", own_store))
    for name in "tensorboard.summary.writer.event_file_writer", "tensorboardX.event_file_writer":
        when_imported(name, lambda module: wrap(module.EventFileWriter, "__init__", own_folder))
