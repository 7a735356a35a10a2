"""Resolving the URI of the MLflow store."""

import os
import re
from pathlib import Path

from runner.records.errors import UserError
from runner.records.text import without_secrets

SQLITE = "sqlite:///"


def resolve(typed: str | None) -> str:
    """The typed URI, else MLFLOW_TRACKING_URI, else mlflow.db in the current folder."""
    uri = typed or os.environ.get("MLFLOW_TRACKING_URI") or "mlflow.db"
    if uri.startswith(SQLITE) or ("://" not in uri and uri.endswith((".db", ".sqlite"))):
        return SQLITE + str(Path(uri.removeprefix(SQLITE)).expanduser().absolute())
    if uri.startswith("file:") or not re.match(r"databricks|arn:|(?!sqlite:)[\w+.-]+://", uri):
        return _file_store(uri)
    return re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", uri)


def local_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))


def _file_store(uri: str) -> str:
    if os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() not in ("true", "1"):
        raise UserError(
            f"{without_secrets(uri)} is not a store that MLflow can log to. Use "
            "tracking.uri=sqlite:///path/to/mlflow.db, tracking.uri=http://host:port, or tracking=none. "
            "A folder needs MLFLOW_ALLOW_FILE_STORE=true."
        )
    return uri if uri.startswith("file:") else Path(uri).expanduser().absolute().as_uri()
