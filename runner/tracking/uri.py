"""Which MLflow store is meant."""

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
    if not re.match(r"databricks$|(?!file:|sqlite:)[\w+]+://", uri):
        raise UserError(
            f"{without_secrets(uri)} is not a store that MLflow can log to. "
            "Use tracking.uri=sqlite:///path/to/mlflow.db, tracking.uri=http://host:port, or tracking=none."
        )
    return re.sub(r"^postgres(ql)?://", "postgresql+psycopg2://", uri)


def local_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None


def is_server(uri: str) -> bool:
    return uri.startswith(("http://", "https://"))
