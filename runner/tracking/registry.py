"""Putting a search's folder in MLflow's model registry."""

import contextlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

ARTIFACT = "model"


def register(
    uri: str,
    run_id: str,
    folder: str,
    files: list[str],
    name: str,
    description: str,
    tags: dict[str, str],
    show_progress: Callable[[], None],
) -> str:
    """Return the number of the version. A run that is registered under this name already gets no second one."""
    client = MlflowClient(uri)
    for version in client.search_model_versions(f"run_id = '{run_id}'"):
        if version.name == name:
            return str(version.version)
    for file in files:
        client.log_artifact(run_id, str(Path(folder, file)), str(PurePosixPath(ARTIFACT, file).parent))
        show_progress()
    with contextlib.suppress(MlflowException):  # it exists; any other cause fails the next request too
        client.create_registered_model(name)
    source = f"{client.get_run(run_id).info.artifact_uri}/{ARTIFACT}"
    return str(client.create_model_version(name, source, run_id, tags, description=description).version)
