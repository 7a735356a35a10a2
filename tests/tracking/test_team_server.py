"""A real `mlflow server` on PostgreSQL, with proxied artifacts."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from mlflow import MlflowClient

from runner.tracking.server import serving
from tests.support.project import Project


@pytest.fixture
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


def test_a_colleague_reproduces_by_run_id_alone(postgres, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("server"))
    mine, theirs = (Project(tmp_path_factory.mktemp(name)) for name in ("mine", "theirs"))
    with serving(postgres, 0) as (address, _):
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
        assert f"{address}/#/compare-runs" in theirs.run("ui", run_id, "latest", env=team).out
