import contextlib
import re
import signal
import socket

import pytest

from runner.records.text import without_secrets
from tests.support.project import wait_until
from tests.support.store import client, runs


@pytest.fixture(scope="module")
def two_sweeps(shared_project):
    common = "model=pointwise_mlp", "tracking=mlflow"
    first = shared_project.sweep(*common, "mode=eager,trace,freeze", "task=train")
    return first, shared_project.sweep(
        *common, "mode=eager,trace", "task=train", "batch_size=1,2", env={"MKL_CBWR": "AUTO"}
    )


def logged(project, sweep, kind):
    found = [run for run in runs(project, kind=kind) if run.data.tags["sweep_id"] == sweep.results["sweep_id"]]
    return {run.info.run_name: run for run in found}


@contextlib.contextmanager
def ui(project, *sweeps):
    process = project.start("ui", *sweeps)
    try:
        yield re.search(r"http://127\.0\.0\.1\S+", process.stdout.readline())[0]
    finally:
        process.send_signal(signal.SIGINT)
        project.finish(process)
    wait_until(lambda: not project.processes(), 10)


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
    assert len(parent.data.metrics) == 4
    assert parent.data.metrics.keys() < other.data.metrics.keys()


def test_the_link_opens_on_this_sweeps_cells(two_sweeps, shared_project, page):
    with ui(shared_project, "out1") as link:
        page.goto(link)
        for column in "step_ms/mean", "speedup/value", "verdict":
            page.get_by_role("columnheader").filter(has_text=column).first.wait_for()
        page.get_by_role("link", name="trace", exact=True).wait_for()
        assert page.get_by_text("batch_size=2").count() == 0
        page.goto("about:blank")
        page.goto(f"{link}&compareRunsMode=CHART")
        page.get_by_text("This sweep").wait_for()
        page.locator(".barlayer .point").nth(1).wait_for(state="attached")
        page.mouse.move(900, 600)
        page.mouse.wheel(0, 700)
        page.locator(".scatterlayer .trace").nth(1).wait_for(state="attached")


def test_two_sweeps_open_side_by_side(two_sweeps, shared_project, page):
    with ui(shared_project, "out1", "out2") as link:
        page.goto(link)
        page.get_by_text("env.variables.MKL_CBWR").last.wait_for(state="attached")
        assert page.get_by_text(re.compile("speedup/pointwise_mlp train b1 trace")).count() > 0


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


@pytest.mark.parametrize("listens", [False, True], ids=["down", "hung"])
def test_a_bad_server_costs_one_warning_and_leaks_no_password(project, listens):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        uri = f"http://me:hunter2@127.0.0.1:{server.getsockname()[1]}"
        done = project.sweep("model=pointwise_mlp", "tracking=mlflow", f"tracking.uri={uri}")
    assert (done.status, done.err.count("Warning"), "torch-matrix sync out1" in done.err) == (0, 1, True)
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
