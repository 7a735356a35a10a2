"""A real `mlflow server` on PostgreSQL, with proxied artifacts."""

import contextlib
import http.server
import os
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
import requests
from mlflow import MlflowClient

from runner.tracking.tracker import SERVER_TIMEOUT_S
from runner.tracking.ui_server import serving
from tests.support.project import Project

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def postgres():
    initdb = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        if user:
            shutil.chown(home, user)

        def call(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", f"{home}/data", *arguments]
            subprocess.run(command, user=user, cwd=home, check=True, stdout=subprocess.DEVNULL)

        call("initdb", "--auth=trust", "--username=mlflow", "--no-sync", "--encoding=UTF8")
        call("pg_ctl", "start", "-l", f"{home}/log", "-o", f"-h 127.0.0.1 -p {port} -k {home} -F")
        try:
            yield f"postgresql+psycopg2://mlflow@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture(scope="module")
def address(postgres, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("server"))  # where it keeps the artifacts
        with serving(postgres, 0) as (served, _):
            yield served


def test_a_colleague_reproduces_by_run_id_alone(address, tmp_path_factory):
    mine, theirs = (Project(tmp_path_factory.mktemp(name)) for name in ("mine", "theirs"))
    team = {"MLFLOW_TRACKING_URI": address.replace("//", "//me:hunter2@")}
    done = mine.sweep("model=simple_net", "mode=eager,trace", "tracking=mlflow", env=team)
    run_id = re.search(r"run (\w{32})", done.out)[1]
    assert not any(b"hunter2" in file.read_bytes() for file in mine.path.rglob("*") if file.is_file())
    shutil.rmtree(mine.path)

    again = theirs.run("reproduce", run_id, env=team)
    assert (again.status, "Of 1 conclusion" in again.said) == (0, True), again.said
    run = MlflowClient(address).get_run(re.search(r"run (\w{32})", again.out)[1])
    assert run.data.tags["reproduces_run"] == run_id
    assert run.info.artifact_uri.startswith("mlflow-artifacts:")
    assert "hunter2" not in str(run.to_dictionary())
    assert f"{run.info.run_id}/artifacts/compared-with-" in theirs.run("ui", run_id, "latest", env=team).out


@contextlib.contextmanager
def dying_at(request, address):
    """A way to the server that loses the answer to the second such request, and answers nothing after that."""
    seen = []

    class Relay(http.server.BaseHTTPRequestHandler):
        def relay(self):
            if len(seen) < 2:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                answer = requests.request(
                    self.command, address + self.path, data=body, headers={"Content-Type": "application/json"}
                )
                seen.extend([self.path] if self.path.endswith(request) else [])
            if len(seen) < 2:
                self.send_response(answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

        do_GET = do_POST = relay

    with http.server.HTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{relay.server_port}"
        relay.shutdown()


def test_after_a_server_dies_half_way_sync_finishes_the_runs(address, project):
    with dying_at("runs/create", address) as relay:
        done = project.sweep(
            "model=simple_net", "label=a,b", "tracking=mlflow", f"tracking.uri={relay}", "tracking.experiment=dying"
        )
    assert (done.status, done.err.count("Warning")) == (0, 1)
    client = MlflowClient(address)
    experiments = [client.get_experiment_by_name("dying").experiment_id]
    assert [run.info.status for run in client.search_runs(experiments)] == ["RUNNING"] * 2
    assert project.run("sync", "out1", "--uri", address).status == 0
    assert [run.info.status for run in client.search_runs(experiments)] == ["FINISHED"] * 3


def test_a_busy_server_is_retried_and_a_slow_upload_is_waited_for(address, project):
    trouble = {"runs/create": [429], "runs/log-batch": [503], "report.html": ["slow"]}

    class Relay(http.server.BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = next((left.pop() for ending, left in trouble.items() if self.path.endswith(ending) and left), None)
            if fault == "slow":
                time.sleep(SERVER_TIMEOUT_S + 2)
            if isinstance(fault, int):
                return self.send_error(fault)
            headers = {"Content-Type": self.headers.get("Content-Type")}
            answer = requests.request(self.command, address + self.path, data=body, headers=headers)
            self.send_response(answer.status_code)
            self.end_headers()
            return self.wfile.write(answer.content)

        do_GET = do_POST = do_PUT = relay

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        store = f"tracking.uri=http://127.0.0.1:{relay.server_port}", "tracking.experiment=busy"
        done = project.sweep("model=pointwise_mlp", "tracking=mlflow", *store)
        relay.shutdown()
    assert ("Warning" in done.err, any(trouble.values())) == (False, False), done.err
    client = MlflowClient(address)
    logged = client.search_runs([client.get_experiment_by_name("busy").experiment_id])
    assert [run.info.status for run in logged] == ["FINISHED"] * 2
