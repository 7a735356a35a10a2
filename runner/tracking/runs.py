"""Logging a sweep's folder as runs. Doing it again adds only what is missing."""

import contextlib
import hashlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from runner.analysis.ranking import by_goal
from runner.records.results import FAULTS, Cell, Results
from runner.records.text import encodable
from runner.storage.archive import pack
from runner.storage.folder import SweepFolder, read_results
from runner.tracking import names, saved_views, store, tags

PARENT = "mlflow.parentRunId"
DESCRIPTION = "mlflow.note.content"
LONGEST_NAME = 250


@dataclass(frozen=True)
class Words:
    """The names and summaries of a sweep and its cells, worded as in the terminal."""

    name: str
    cells: dict[str, dict[str, str]]  # by id, each cell's `name` and `answer`
    command: str
    headline: str
    answer: str


def log_sweep(
    uri: str, experiment: str, folder: str, words: dict[str, Any], show_progress: Callable[[], None]
) -> dict[str, str]:
    store.prepare(uri)
    client = MlflowClient(uri)
    experiment_id = store.experiment_id(client, uri, experiment)
    run_id = SweepLog(client, experiment_id, SweepFolder(Path(folder)), show_progress).write(Words(**words))
    return {"run": run_id, "experiment": experiment_id}


class SweepLog:
    def __init__(
        self, client: MlflowClient, experiment: str, folder: SweepFolder, show_progress: Callable[[], None]
    ) -> None:
        self._client, self._experiment, self._folder, self._show_progress = client, experiment, folder, show_progress
        self._results: Results = by_goal(read_results(folder.results))
        self._started = datetime.fromisoformat(self._results.started)
        self._numeric_axes = names.numeric_axes(self._results)

    def write(self, words: Words) -> str:
        """Log the sweep and its cells, and return the id of the sweep's run."""
        results = self._results
        self._show_progress()
        # A request that timed out may still have made its run, so look before making one.
        parent = next(iter(self._runs(results.sweep_id, "sweep")), None)
        parent = parent or self._create(words.name, tags.of_sweep(results) | self._link_to_original())
        self._log_cells(parent.info.run_id, words)
        digest = hashlib.sha256(self._folder.results.read_bytes()).hexdigest()
        if parent.info.status == "RUNNING" or parent.data.tags.get("results_sha256") != digest:
            self._close_sweep(parent, words, digest)
        return parent.info.run_id

    def _log_cells(self, parent: str, words: Words) -> None:
        results = self._results
        logged = {run.data.tags["cell_id"]: run for run in self._runs(results.sweep_id, "cell")}
        shares_s = {group.id: (group.seconds or 0) / len(cells) for group, cells in results.by_group()}
        family = {PARENT: parent, DESCRIPTION: self._links(parent, has_view=False)}
        for position, cell in enumerate(results.cells):
            run = logged.get(cell.id)
            if run and run.data.tags[PARENT] != parent:  # the sweep's run was deleted, and has been made again
                self._client.log_batch(run.info.run_id, tags=[RunTag(*item) for item in family.items()])
            if cell.status != "pending" and (run is None or run.info.status == "RUNNING"):
                said = words.cells[cell.id]
                own_tags = tags.of_cell(cell, position, results) | {"answer": said["answer"][: tags.LONGEST_TAG]}
                run = run or self._create(said["name"], own_tags | family)
                self._log_cell(run, cell, shares_s[cell.group])
            self._show_progress()

    def _log_cell(self, run: Run, cell: Cell, seconds: float) -> None:
        metrics = names.cell_metrics(cell) | names.axis_metrics(cell, self._numeric_axes)
        self._add(run, names.cell_params(cell), metrics, cell.first_calls_ms)
        log = self._folder.log(cell.id)
        if not cell.ok and log.exists() and log.resolve().is_relative_to(self._folder.path.resolve()):
            self._client.log_artifact(run.info.run_id, str(log))
        self._end(run, "FAILED" if cell.status in FAULTS else "FINISHED", seconds)

    def _close_sweep(self, run: Run, words: Words, digest: str) -> None:
        results, run_id = self._results, run.info.run_id
        self._add(run, names.sweep_params(results, words.command), names.sweep_metrics(results))
        self._upload(run_id)
        for view in saved_views.cells_view(results, words.name), saved_views.sweeps_view():
            self._client.set_experiment_tag(self._experiment, *view)
        self._remove_old_views()
        closing = {
            DESCRIPTION: tags.description(self._links(run_id), f"$ {words.command}\n{words.answer}"),
            "answer": words.headline[: tags.LONGEST_TAG],
            "results_sha256": digest,
            "mlflow.runName": words.name[:LONGEST_NAME],  # a resumed sweep has another result
        }
        self._client.log_batch(run_id, tags=[RunTag(key, encodable(value)) for key, value in closing.items()])
        statuses = {cell.status for cell in results.cells}
        if "pending" in statuses:
            status = "KILLED"
        else:
            status = "FINISHED" if "ok" in statuses else "FAILED"
        self._end(run, status, sum(group.seconds or 0 for group in results.groups))

    def _remove_old_views(self) -> None:
        client = self._client
        for sweep_id in saved_views.expired(client.get_experiment(self._experiment).tags):
            old, new = (saved_views.cells_link(".", self._experiment, sweep_id, has) for has in (True, False))
            with contextlib.suppress(MlflowException):  # an older server cannot delete tags, or another sweep just did
                client.delete_experiment_tag(self._experiment, saved_views.PREFIX + sweep_id)
                for run in self._runs(sweep_id, "sweep"):
                    text = run.data.tags.get(DESCRIPTION, "").replace(old, new)
                    client.set_tag(run.info.run_id, DESCRIPTION, text[: tags.LONGEST_TAG])

    def _links(self, sweep_run: str, has_view: bool = True) -> str:
        cells = saved_views.cells_link(".", self._experiment, self._results.sweep_id, has_view)
        report = saved_views.page_link(".", self._experiment, sweep_run, self._folder.report.name)
        return f"[Report]({report}) · [Cells]({cells})"

    def _runs(self, sweep_id: str, kind: str) -> list[Run]:
        return list(store.runs_of(self._client, [self._experiment], sweep_id, kind))

    def _link_to_original(self) -> dict[str, str]:
        if not (sweep_id := self._results.reproduces):
            return {}
        original = next(iter(self._runs(sweep_id, "sweep")), None)
        return {"reproduces": sweep_id} | ({"reproduces_run": original.info.run_id} if original else {})

    def _create(self, name: str, own_tags: dict[str, str]) -> Run:
        started_ms = int(self._started.timestamp() * 1000)
        all_tags = {key: encodable(value) for key, value in (own_tags | tags.shared(self._results)).items()}
        return self._client.create_run(self._experiment, started_ms, all_tags, encodable(name)[:LONGEST_NAME])

    def _end(self, run: Run, status: str, seconds: float) -> None:
        """End the run with the measuring time as its duration, however much later it is logged."""
        self._client.set_terminated(run.info.run_id, status, run.info.start_time + int(seconds * 1000))

    def _add(
        self, run: Run, params: dict[str, str], metrics: dict[str, float], calls_ms: list[float] | None = None
    ) -> None:
        now_ms = int(time.time() * 1000)
        points = [Metric(key, value, now_ms, 0) for key, value in metrics.items()]
        points += [Metric(names.WARMUP, names.rounded(ms), now_ms, call) for call, ms in enumerate(calls_ms or [], 1)]
        self._client.log_batch(
            run.info.run_id,
            metrics=[point for point in points if point.key not in run.data.metrics],
            params=[Param(key, encodable(value)) for key, value in params.items() if key not in run.data.params],
        )
        self._show_progress()

    def _upload(self, run_id: str) -> None:
        folder = self._folder
        with tempfile.TemporaryDirectory() as scratch:
            archive = pack(folder, Path(scratch) / store.ARCHIVE, self._show_progress)
            views = folder.results, folder.csv, folder.report, folder.gate, folder.recipe
            for file in *views, folder.requirements, archive:
                if file.exists() and not file.is_symlink():
                    self._client.log_artifact(run_id, str(file))
                    self._show_progress()
