"""`mlflow server --app-name torch-matrix`, which an earlier release needed. It is MLflow's own server."""

from typing import Any


def create_app() -> Any:
    from mlflow.server.fastapi_app import app

    return app
