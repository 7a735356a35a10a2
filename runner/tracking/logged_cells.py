"""Reading every cell of a store back from its runs, without downloading an artifact."""

import shlex
from collections.abc import Callable
from datetime import datetime, timezone

from mlflow.entities import Run

from runner.records.errors import UserError, suggest
from runner.records.history import LoggedCell
from runner.tracking import store

PROGRAM_WORDS = 3  # python -m runner


def read(uri: str, experiment: str | None, show_progress: Callable[[], None]) -> list[LoggedCell]:
    client = store.existing(uri)
    experiments = store.experiments(client)
    if experiment and experiment not in experiments:
        raise UserError(f"there is no experiment {experiment}. {suggest(experiment, experiments)}")
    ids = [experiments[experiment]] if experiment else list(experiments.values())
    sweeps = {run.data.tags["sweep_id"]: run for run in store.search(client, ids, "tags.kind = 'sweep'", show_progress)}
    cells = store.search(client, ids, "tags.kind = 'cell'", show_progress)
    # Deleting a sweep's run takes the sweep out of the history.
    return [_cell(run, sweep) for run in cells if (sweep := sweeps.get(run.data.tags.get("sweep_id", "")))]


def _cell(run: Run, sweep: Run) -> LoggedCell:
    tags, metrics, about = run.data.tags, run.data.metrics, sweep.data.params
    return LoggedCell(
        sweep_id=tags["sweep_id"],
        started=datetime.fromtimestamp(sweep.info.start_time / 1000, timezone.utc).isoformat(timespec="milliseconds"),
        cell_id=tags["cell_id"],
        name=run.data.params.get("cell", run.info.run_name),  # the first release logged no such param
        status=tags["status"],
        params=run.data.params | {"runner_version": about.get("runner_version", "")},
        median_ms=metrics.get("step_ms/median"),
        mean_ms=metrics.get("step_ms/mean"),
        speedup=metrics.get("speedup/value"),
        commit=tags.get("revision_commit") or about.get("git.commit"),
        dirty="revision_commit" not in tags and about.get("git.dirty") == "true",
        arguments=_arguments(about.get("command", "")),
        reason=tags.get("reason", ""),
        origin=tags.get("model_origin", ""),
        in_search="search" in sweep.data.tags or "best" in tags,
        in_gate="gate" in sweep.data.tags,
    )


def _arguments(command: str) -> list[str]:
    try:
        return shlex.split(command)[PROGRAM_WORDS:]
    except ValueError:  # MLflow cuts a long param
        return []
