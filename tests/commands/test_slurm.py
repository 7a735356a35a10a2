"""Against the cluster that .ci/with-slurm starts."""

import os
import signal
import subprocess

import pytest

from tests.support.project import wait_until
from tests.support.store import runs

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif("IN_OWN_NETWORK" not in os.environ, reason="run it through .ci/with-slurm"),
]
SWEEP = "hydra/launcher=slurm", "model=simple_net", "task=inference", "mode=eager,trace", "batch_size=1,2,3"


def queue(states="PENDING,RUNNING"):
    return subprocess.check_output(["squeue", "-h", "-r", "-t", states, "-o", "%i"], text=True).split()


def test_a_sweep_runs_across_nodes_and_outlives_a_cancelled_job(project):
    process = project.start(*project.sweep_arguments(*SWEEP, "tracking=mlflow"))
    wait_until(lambda: len(queue("RUNNING")) == 2)
    subprocess.run(["scancel", *queue("PENDING")], check=True)
    done = project.finish(process, "out1")
    assert list(done.statuses.values()) == ["ok"] * 4 + ["pending"] * 2, done.said
    assert {cell["environment"].get("node") for cell in done.cells.values()} == {"node1", "node2", None}
    assert "Slurm job" in done.cells["trace batch_size=3"]["reason"]
    assert done.cells["trace batch_size=1"]["axes"]["device"] == "cpu"

    resumed = project.run("resume", "out1", folder="out1")
    assert (resumed.status, set(resumed.statuses.values())) == (0, {"ok"}), resumed.said
    assert [run.info.status for run in runs(project)] == ["FINISHED"] * 7


def test_killed_jobs_do_not_hang_the_sweep(project):
    process = project.start(*project.sweep_arguments(*SWEEP[:-1], "batch_size=1,2", "measure.set_ms=100000"))
    wait_until(lambda: any(project.path.glob("out1/logs/*")) and len(queue("RUNNING")) == 2)
    cancelled, killed = queue("RUNNING")
    subprocess.run(["scancel", cancelled], check=True)
    subprocess.run(["scancel", "--signal=KILL", killed], check=True)
    done = project.finish(process, "out1")
    assert (done.status, set(done.statuses.values())) == (3, {"pending"})
    assert all("Slurm job" in cell["reason"] for cell in done.cells.values())
    wait_until(lambda: not project.processes(), 30)


def test_ctrl_c_cancels_our_jobs(project):
    process = project.start(*project.sweep_arguments(*SWEEP, "measure.set_ms=100000"))
    wait_until(lambda: queue("RUNNING"))
    process.send_signal(signal.SIGINT)
    assert project.finish(process).status == 130
    assert queue() == []
    wait_until(lambda: not project.processes(), 30)
