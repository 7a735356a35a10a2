"""Opening an MLflow store, and finding things in it."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
from mlflow import MlflowClient
from mlflow.entities import Run

from runner.records.errors import UserError
from runner.tracking import saved_views
from runner.tracking.uri import SQLITE, local_file

ARCHIVE = "sweep.zip"
MOST_EXPERIMENTS = 100  # in one search; Databricks refuses more


def prepare(uri: str) -> None:
    """Create a local store if there is none. MLflow would take no lock, and leave a broken file if interrupted."""
    path = local_file(uri)
    if path is None:
        return
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                partial = path.with_name(f".{path.name}.partial")
                for leftover in path.parent.glob(f"{partial.name}*"):
                    leftover.unlink()
                _create(partial, artifacts=path.parent / "mlartifacts")
                partial.replace(path)
    MlflowClient(uri).search_experiments(max_results=1)  # opening takes a second, so do it in advance


def _create(path: Path, artifacts: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(f"{SQLITE}{path}", artifacts.as_uri()).engine.dispose()


def experiment_id(client: MlflowClient, uri: str, name: str) -> str:
    if uri.startswith("databricks") and not name.startswith("/"):  # it takes only paths in its workspace
        name = f"/Shared/{name}"
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        path = local_file(uri)
        try:
            # Left to MLflow, a local store's artifacts would go under whatever the current folder is.
            return client.create_experiment(name, (path.parent / "mlartifacts").as_uri() if path else None)
        except Exception:
            if (experiment := client.get_experiment_by_name(name)) is None:  # else another sweep just created it
                raise
    if experiment.lifecycle_stage != "active":
        raise UserError(f"the experiment {name} has been deleted; restore it, or name another with --experiment")
    return experiment.experiment_id


def experiments(client: MlflowClient) -> dict[str, str]:
    """Return the id of every experiment, by its name."""
    found = _pages(lambda token: client.search_experiments(page_token=token))
    return {experiment.name: experiment.experiment_id for experiment in found}


def search(
    client: MlflowClient, experiment_ids: list[str], query: str, show_progress: Callable[[], None] = lambda: None
) -> Iterator[Run]:
    def page(ids: list[str], token: str | None) -> Any:
        show_progress()
        return client.search_runs(ids, query, page_token=token)

    for start in range(0, len(experiment_ids), MOST_EXPERIMENTS):
        yield from _pages(functools.partial(page, experiment_ids[start : start + MOST_EXPERIMENTS]))


def runs_of(client: MlflowClient, experiment_ids: list[str], sweep_id: str, kind: str) -> Iterator[Run]:
    return search(client, experiment_ids, f"tags.sweep_id = '{sweep_id}' and tags.kind = '{kind}'")


def find_sweep(uri: str, sweep_id: str) -> dict[str, str] | None:
    """Find a sweep in any experiment. Returns the ids of its run and experiment, and its view's key if it has one."""
    client = existing(uri)
    run = next(runs_of(client, list(experiments(client).values()), sweep_id, "sweep"), None)
    if run is None:
        return None
    has_view = saved_views.PREFIX + sweep_id in client.get_experiment(run.info.experiment_id).tags
    return {"run": run.info.run_id, "experiment": run.info.experiment_id, "view": sweep_id if has_view else ""}


def add_page(uri: str, run_id: str, name: str, text: str) -> None:
    existing(uri).log_text(run_id, text, name)


def download_sweep(uri: str, run_id: str, into: str) -> dict[str, str]:
    """Download the archive of the sweep that a run belongs to. Returns its path and the experiment's name."""
    client = existing(uri)
    run = client.get_run(run_id)
    if run.data.tags.get("kind") not in ("sweep", "cell"):
        raise UserError(f"run {run_id} was not logged by torch-matrix")
    sweep_run = run.data.tags["mlflow.parentRunId"] if run.data.tags["kind"] == "cell" else run_id
    experiment = client.get_experiment(run.info.experiment_id)
    return {"archive": client.download_artifacts(sweep_run, ARCHIVE, into), "experiment": experiment.name}


def existing(uri: str) -> MlflowClient:
    if (path := local_file(uri)) and not path.exists():
        raise UserError("there is no such file. Name the store with MLFLOW_TRACKING_URI or --uri")
    return MlflowClient(uri)


def _pages(fetch: Callable[[str | None], Any]) -> Iterator[Any]:
    page = fetch(None)
    yield from page
    while page.token:
        page = fetch(page.token)
        yield from page
