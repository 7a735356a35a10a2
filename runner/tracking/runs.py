"""Logging a sweep's folder as runs. Doing it again adds only what is missing."""

import hashlib
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from runner.records.results import FAULTS, Cell, Results
from runner.storage.archive import pack
from runner.storage.folder import SweepFolder, read_results
from runner.tracking import names, saved_views, store

LONGEST_TAG = 8000
# Okabe and Ito's colours, which colour-blind people can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#F0E442")


def log_sweep(
    uri: str, experiment: str, folder: str, title: str, command: str, answer: str, show_progress: Callable[[], None]
) -> dict[str, str]:
    store.prepare(uri)
    log = SweepLog(MlflowClient(uri), SweepFolder(Path(folder)), show_progress)
    return log.write(store.experiment_id(log.client, uri, experiment), title, command, answer)


class SweepLog:
    def __init__(self, client: MlflowClient, folder: SweepFolder, show_progress: Callable[[], None]) -> None:
        self.client, self._folder, self._show_progress = client, folder, show_progress
        self._results: Results = read_results(folder.results)

    def write(self, experiment: str, title: str, command: str, answer: str) -> dict[str, str]:
        results, client = self._results, self.client
        self._show_progress()
        # A request that timed out may still have made its run, so look before making one.
        parent = next(store.runs_of(client, experiment, results.sweep_id, "sweep"), None)
        parent = parent or self._create(experiment, title, {"kind": "sweep"} | self._link_to_original(experiment))
        run_id = parent.info.run_id
        logged = {run.data.tags["cell_id"]: run for run in store.runs_of(client, experiment, results.sweep_id, "cell")}
        for position, cell in enumerate(results.cells):
            run = logged.get(cell.id)
            if cell.status != "pending" and (run is None or run.info.status == "RUNNING"):
                self._log_cell(run or self._create(experiment, cell.name, _cell_tags(cell, position, run_id)), cell)
            self._show_progress()

        digest = hashlib.sha256(self._folder.results.read_bytes()).hexdigest()
        if parent.info.status == "RUNNING" or parent.data.tags.get("results_sha256") != digest:
            fence = "`" * 4
            description = f"{fence}text\n{answer.replace(fence, '')[: LONGEST_TAG - 20]}\n{fence}"
            self._add(parent, names.sweep_params(results, command), names.sweep_metrics(results))
            self._upload(run_id)
            client.set_experiment_tag(experiment, *saved_views.saved_view(results, title))
            closing_tags = [RunTag("mlflow.note.content", description), RunTag("results_sha256", digest)]
            client.log_batch(run_id, tags=closing_tags)
            client.set_terminated(run_id, "KILLED" if any(c.status == "pending" for c in results.cells) else "FINISHED")
        return {"run": run_id, "experiment": experiment}

    def _link_to_original(self, experiment: str) -> dict[str, str]:
        if not (sweep_id := self._results.reproduces):
            return {}
        original = next(store.runs_of(self.client, experiment, sweep_id, "sweep"), None)
        return {"reproduces": sweep_id} | ({"reproduces_run": original.info.run_id} if original else {})

    def _create(self, experiment: str, name: str, tags: dict[str, str]) -> Run:
        results = self._results
        tags = tags | {"sweep_id": results.sweep_id, "user": results.user, "mlflow.user": results.user}
        tags["mlflow.source.name"] = "torch-matrix"
        if results.git:
            tags["mlflow.source.git.commit"] = results.git["commit"]
        started_ms = int(datetime.fromisoformat(results.started).timestamp() * 1000)
        return self.client.create_run(experiment, started_ms, tags, name[:250])

    def _log_cell(self, run: Run, cell: Cell) -> None:
        self._add(run, names.cell_params(cell), names.cell_metrics(cell), cell.first_calls_ms)
        log = self._folder.log(cell.id)
        if not cell.ok and log.exists() and log.resolve().is_relative_to(self._folder.path.resolve()):
            self.client.log_artifact(run.info.run_id, str(log))
        self.client.set_terminated(run.info.run_id, "FAILED" if cell.status in FAULTS else "FINISHED")

    def _add(
        self, run: Run, params: dict[str, str], metrics: dict[str, float], calls_ms: list[float] | None = None
    ) -> None:
        now_ms = int(time.time() * 1000)
        points = [Metric(key, value, now_ms, 0) for key, value in metrics.items()]
        points += [Metric(names.WARMUP, names.rounded(ms), now_ms, call) for call, ms in enumerate(calls_ms or [], 1)]
        self.client.log_batch(
            run.info.run_id,
            metrics=[point for point in points if point.key not in run.data.metrics],
            params=[Param(key, value) for key, value in params.items() if key not in run.data.params],
        )
        self._show_progress()

    def _upload(self, run_id: str) -> None:
        folder = self._folder
        with tempfile.TemporaryDirectory() as scratch:
            archive = pack(folder, Path(scratch) / store.ARCHIVE, self._show_progress)
            for file in folder.results, folder.csv, folder.report, folder.gate, folder.requirements, archive:
                if file.exists() and not file.is_symlink():
                    self.client.log_artifact(run_id, str(file))
                    self._show_progress()


def _cell_tags(cell: Cell, position: int, parent: str) -> dict[str, str]:
    return {
        "kind": "cell",
        "cell_id": cell.id,
        "status": cell.status,
        "verdict": cell.verdict or ("baseline" if cell.ok else "none"),
        "position": f"{position:06}",
        "mlflow.parentRunId": parent,
        "mlflow.runColor": COLOURS[position % len(COLOURS)],
        **({"results": "differ" if cell.differs else "same"} if cell.deviation else {}),
        **({"reason": cell.reason} if cell.reason else {}),
        **({"findings": ", ".join(finding.code for finding in cell.findings)} if cell.findings else {}),
    }
