"""MLflow's own server, with `keep_view.js` in its page: `mlflow server --app-name torch-matrix`."""

from pathlib import Path
from typing import Any

SCRIPT = Path(__file__).with_name("keep_view.js")


def create_app() -> Any:
    from mlflow.server import app as flask_app
    from mlflow.server.fastapi_app import app

    def page() -> str:
        original = Path(flask_app.static_folder or "", "index.html").read_text(encoding="utf-8")
        return original.replace("</title>", f"</title><script>{SCRIPT.read_text(encoding='utf-8')}</script>")

    flask_app.view_functions["serve"] = page
    return app
