"""The MLflow UI for a database, on loopback."""

import contextlib
import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from runner import system
from runner.processes.process import to_whole_tree
from runner.records.errors import UserError
from runner.records.text import scrubbed
from runner.tracking.tracker import QUIET_MLFLOW

HOST = "127.0.0.1"
USUAL_PORT = 5000
START_TIMEOUT_S = 180
# The server's background jobs take 30 s and 2 GB to start, and its model catalogue is fetched from the internet.
LIGHT_SERVER = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
}


@contextlib.contextmanager
def serving(uri: str, port: int | None = None) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Start the MLflow server, yield its address and process once it answers, and kill it afterwards."""
    port = _free_port(port)
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    environment = os.environ | QUIET_MLFLOW | LIGHT_SERVER | {"MLFLOW_BACKEND_STORE_URI": uri}  # `ps` shows arguments
    command += ["--artifacts-destination", Path("mlartifacts").absolute().as_uri()]
    # In an empty folder, since MLflow's server imports from the current one.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty, tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, cwd=empty, env=environment, stdout=log, stderr=log, **system.beyond_ctrl_c()
        )
        try:
            deadline = time.monotonic() + START_TIMEOUT_S
            while not _answers(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    ending = "\n".join(log.read().decode(errors="replace").splitlines()[-3:])
                    raise UserError(scrubbed(f"The MLflow server did not start:\n{ending}"))
                time.sleep(0.2)
            yield f"http://{HOST}:{port}", process
        finally:
            to_whole_tree(process.pid, psutil.Process.kill)
            system.kill_group(process.pid)
            process.wait()


def _free_port(asked: int | None) -> int:
    ports = [USUAL_PORT, 0] if asked is None else [asked]
    for port in ports:
        with socket.socket() as probe, contextlib.suppress(OSError, OverflowError):
            if not system.IS_WINDOWS:  # where this would share a port that is taken
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((HOST, port))
            return probe.getsockname()[1]
    raise UserError(f"Port {asked} is taken or not allowed. Choose another with --port, or leave that out.")


def _answers(port: int) -> bool:
    with (
        contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=2)) as connection,
        contextlib.suppress(OSError),
    ):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
