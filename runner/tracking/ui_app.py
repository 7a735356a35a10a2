"""MLflow's own app, so that `mlflow server --app-name torch-matrix`, which an earlier release needed, still starts."""

from typing import Any


def create_app() -> Any:
    from mlflow.server.fastapi_app import app

    return app
