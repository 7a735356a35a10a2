import socket
from dataclasses import replace

import pytest
from mlflow import MlflowClient

from runner.records.text import scrubbed, without_secrets
from runner.storage.folder import read_results
from runner.tracking import names, saved_views, store
from runner.tracking.runs import log_sweep
from runner.tracking.uri import resolve
from tests.support.store import client, runs


@pytest.fixture(scope="module")
def two_sweeps(shared_project):
    common = "model=pointwise_mlp", "tracking=mlflow"
    first = shared_project.sweep(*common, "mode=eager,trace,freeze", "task=train")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MKL_CBWR", "AUTO")  # it need only be recorded, so the sweep need not start cold
        return first, shared_project.sweep(*common, "mode=eager,trace", "task=train", "batch_size=1,2")


def logged(project, sweep, kind):
    found = [run for run in runs(project, kind=kind) if run.data.tags["sweep_id"] == sweep.results["sweep_id"]]
    return {run.data.params.get("cell"): run for run in found}


def test_runs_have_the_promised_names(two_sweeps, shared_project):
    first, second = two_sweeps
    (parent,), cells = logged(shared_project, first, "sweep").values(), logged(shared_project, first, "cell")
    trace, store = cells["trace"].data, client(shared_project)
    assert trace.tags["mlflow.parentRunId"] == parent.info.run_id
    assert (trace.tags["status"], trace.tags["verdict"]) == ("ok", first.cells["trace"]["speedup"]["verdict"])
    assert trace.params.keys() >= {"mode", "batch_size", "bailout_depth", "env.torch", "env.cuda", "env.driver"}
    assert trace.metrics["step_ms/median"] == pytest.approx(first.cells["trace"]["step_ms"]["median"], rel=1e-5)
    assert trace.metrics.keys() >= {"speedup/low", "speedup/high", "phase_ms/backward"}
    assert cells["eager"].data.metrics["speedup/value"] == 1
    assert len(store.get_metric_history(cells["trace"].info.run_id, "warmup/call_ms")) >= 3
    assert len(store.list_artifacts(cells["freeze"].info.run_id)) == 1
    assert {"results.json", "report.html"} <= {file.path for file in store.list_artifacts(parent.info.run_id)}
    assert "speedup [95%]" in parent.data.tags["mlflow.note.content"]
    (other,) = logged(shared_project, second, "sweep").values()
    by_cell = {key for key in parent.data.metrics if not key.startswith("by_way/")}
    assert len(by_cell) == 4
    assert by_cell < other.data.metrics.keys()
    assert parent.data.metrics["by_way/trace/low"] == trace.metrics["speedup/low"]
    assert (parent.data.params["config.batch_size"], other.data.params["config.batch_size"]) == ("1", "1,2")


def test_a_sweeps_run_has_its_own_name_and_duration_and_every_value_of_its_environment(two_sweeps, shared_project):
    (first,), (second,) = (logged(shared_project, sweep, "sweep").values() for sweep in two_sweeps)
    assert ["batch 1,2" in run.info.run_name for run in (first, second)] == [False, True]
    measured_s = sum(group["seconds"] for group in two_sweeps[1].results["groups"])
    assert (second.info.end_time - second.info.start_time) / 1000 == pytest.approx(measured_s, abs=0.01)
    results = read_results(two_sweeps[0].folder / "results.json")
    cells = [
        replace(cell, environment={"threads": count}) for cell, count in zip(results.cells, (1, 2, 2), strict=True)
    ]
    assert names.sweep_params(replace(results, cells=cells), "")["env.threads"] == "1 | 2"


def test_a_sweep_without_a_working_cell_has_failed_and_a_deleted_run_gets_its_cells_back(project):
    project.sweep("model=simple_net", "mode=freeze", "tracking=mlflow")
    (parent,) = runs(project, kind="sweep")
    assert parent.info.status == "FAILED"
    client(project).delete_run(parent.info.run_id)
    project.run("sync", "out1")
    ((parent,), (cell,)) = runs(project, kind="sweep"), runs(project, kind="cell")
    assert cell.data.tags["mlflow.parentRunId"] == parent.info.run_id


@pytest.mark.extended
def test_sync_fills_another_store_and_twice_changes_nothing(two_sweeps, shared_project):
    states = []
    for _ in range(2):
        assert shared_project.run("sync", "out1", "--uri", "sqlite:///other.db").status == 0
        states.append([run.to_dictionary() for run in runs(shared_project, "other.db")])
    assert (len(states[0]), states[0]) == (4, states[1])

    store = client(shared_project, "other.db")
    half_logged = runs(shared_project, "other.db", "cell")[0].info.run_id
    store.update_run(half_logged, "RUNNING")
    shared_project.run("sync", "out1", "--uri", "sqlite:///other.db")
    assert [run.info.status for run in runs(shared_project, "other.db")] == ["FINISHED"] * 4

    store.delete_experiment(store.get_experiment_by_name("torch-matrix").experiment_id)
    done = shared_project.sweep("model=pointwise_mlp", "tracking=mlflow", "tracking.uri=sqlite:///other.db")
    assert (done.status, done.err.count("Warning"), "has been deleted" in done.err) == (0, 1, True)


@pytest.mark.extended
@pytest.mark.parametrize("listens", [False, True], ids=["down", "hung"])
def test_a_bad_server_costs_one_warning_and_leaks_no_password(project, listens):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        uri = f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}"
        done = project.sweep("model=pointwise_mlp", "tracking=mlflow", f"tracking.uri={uri}")
    assert (done.status, done.err.count("Warning"), "-m runner sync out1" in done.err) == (0, 1, True)
    assert "hunter2" not in done.said
    assert not any(b"hunter2" in file.read_bytes() for file in project.path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://TOKEN@host/path", "https://host/path"),
        ("https://me:p@ss@host", "https://host"),
        ("https://me:p/ss@host", "https://me@host"),
        ("postgresql://me:secret@host/db?sslpassword=x&a=b", "postgresql://me@host/db?sslpassword=&a=b"),
        ("postgresql://me@server:two words@host/db", "postgresql://me@server@host/db"),
        ("sqlite:////home/a@b/mlflow.db", "sqlite:////home/a@b/mlflow.db"),
    ],
)
def test_secrets_are_cut_from_uris(uri, shown):
    assert without_secrets(uri) == shown


def test_in_prose_a_uri_ends_at_a_space():
    assert (
        scrubbed("http://host:5000: user a@b, at http://me:pw@host/") == "http://host:5000: user a@b, at http://host/"
    )


@pytest.mark.parametrize(
    "uri", ["arn:aws:sagemaker:eu-west-1:1:mlflow-tracking-server/a", "databricks-uc", "mysql://db/a"]
)
def test_stores_of_plugins_are_left_to_mlflow(uri):
    assert resolve(uri) == uri


@pytest.mark.extended
def test_a_file_store_works_where_mlflow_allows_it_and_any_text_is_logged(project, monkeypatch):
    project.write("net.py", "import os\ndef build():\n    raise ValueError(os.fsdecode(b'caf\\xe9.png'))")
    model = "model=custom", "model.factory=net.py:build", "model.input_shape=[1]"
    done = project.sweep(*model, "tracking=mlflow")
    assert ("Warning" in done.err, [run.info.status for run in runs(project)]) == (False, ["FAILED"] * 2)
    assert "MLFLOW_ALLOW_FILE_STORE=true" in project.run("sync", "out1", "--uri", "./mlruns").said
    assert project.run("sync", "out1", "--uri", "./mlruns", env={"MLFLOW_ALLOW_FILE_STORE": "true"}).status == 0
    assert len(list(project.path.glob("mlruns/*/*/tags/sweep_id"))) == 2


def test_only_the_newest_views_stay_and_the_others_links_still_lead_to_their_cells(two_sweeps, tmp_path, monkeypatch):
    monkeypatch.setattr(saved_views, "MOST_VIEWS", 1)
    monkeypatch.setattr(store, "MOST_EXPERIMENTS", 1)  # and a search goes through the experiments in parts
    uri, ids = f"sqlite:///{tmp_path / 'mlflow.db'}", [sweep.results["sweep_id"] for sweep in two_sweeps]
    for sweep in two_sweeps:
        cells = {cell["id"]: {"name": "", "answer": ""} for cell in sweep.results["cells"]}
        words = {"name": "name", "cells": cells, "command": "", "headline": "", "answer": ""}
        logged_as = log_sweep(uri, "views", str(sweep.folder), words, lambda: None)
        MlflowClient(uri).set_experiment_tag(logged_as["experiment"], f"{saved_views.PREFIX}released", "{}")

    old, new = (store.find_sweep(uri, sweep_id) for sweep_id in ids)

    tags = MlflowClient(uri).get_experiment(old["experiment"]).tags
    assert {key.removeprefix(saved_views.PREFIX) for key in tags} == {ids[1], "sweeps", "released"}
    link = saved_views.cells_link(".", old["experiment"], ids[0], has_view=False)
    assert (old["view"], new["view"]) == ("", ids[1])
    assert link in MlflowClient(uri).get_run(old["run"]).data.tags["mlflow.note.content"]
