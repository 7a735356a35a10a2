"""Real processes that die, hang, flood and get killed."""

import json
import resource
import signal
import sys
import time

import psutil
import pytest

from tests.support.project import BRIEF, wait_until
from tests.support.store import runs

UNRULY = """
import os, signal, subprocess, sys, time, torch

class Net(torch.nn.Module):
    def __init__(self, trouble="none", at=0):
        super().__init__()
        self.trouble, self.at, self.calls = trouble, at, 0
        self.act()

    def forward(self, x):
        self.calls += 1
        self.act()
        return x / 0 if self.trouble == "infinite" else x + 1

    def act(self):
        if self.calls != self.at:
            return
        if self.trouble == "raise":
            raise ValueError("first line\\nsecond line")
        if self.trouble == "segfault":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.trouble == "exit":
            os._exit(7)
        if self.trouble == "sys_exit":
            sys.exit(2)
        if self.trouble == "hang":
            time.sleep(600)
        if self.trouble == "children":
            subprocess.Popen(["sleep", "600"], start_new_session=True)
            subprocess.Popen(["sleep", "600"])
        while self.trouble == "flood":
            print("x" * 100_000)
        if self.trouble == "memory":
            import resource
            used = int(open("/proc/self/statm").read().split()[0]) * 4096
            resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, used + 2**28))
            torch.ones(2**28)
"""
MODEL = "model=custom", "model.factory=unruly.py:Net", "model.input_shape=[2]"
EXPECTED = {
    "segfault": ("failed", "SIGSEGV"),
    "raise": ("failed", "ValueError: first line"),
    "exit": ("failed", "status 7"),
    "sys_exit": ("failed", "sys.exit(2)"),
    "hang": ("timeout", "measure.timeout_s"),
    "flood": ("timeout", "measure.timeout_s"),
    "memory": ("oom", "memory"),
    "infinite": ("failed", "not finite"),
    "children": ("ok", None),
    "none": ("ok", None),
}
THREE_GROUPS = "model=simple_net", "task=inference", "batch_size=1,2,3", "label=a,b", "measure.set_ms=150"


@pytest.mark.parametrize("at", [0, 40], ids=["while building", "while stepping"])
def test_one_cells_trouble_is_its_own(project, at):
    project.write("unruly.py", UNRULY)
    troubles = f"model.kwargs.trouble={','.join(EXPECTED)}", "versus=[model.kwargs.trouble]", f"model.kwargs.at={at}"
    done = project.sweep(*MODEL, *troubles, "measure.timeout_s=3")
    for trouble, (status, reason) in EXPECTED.items():
        cell = done.cells[f"trouble={trouble}"]
        assert cell["status"] == status, (trouble, cell["reason"])
        assert reason in cell["reason"] if reason else cell["reason"] is None
    assert done.cells["trouble=none"]["speedup"]["baseline"] == "trouble=children"
    assert "trouble=children is the baseline, because trouble=segfault failed" in done.said
    logs = {trouble: done.folder / "logs" / f"{done.cells[f'trouble={trouble}']['id']}.log" for trouble in EXPECTED}
    assert "second line" in logs["raise"].read_text()
    assert "unruly.py" in logs["hang"].read_text()
    assert logs["flood"].stat().st_size < 70 * 2**20
    assert (done.status, project.processes()) == (3, [])


def first_samples(project):
    wait_until(lambda: any(project.path.glob("out1/samples/*.json")))
    return next(project.path.glob("out1/samples/*.json"))


@pytest.mark.extended
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_resume_measures_only_what_is_left(project, number, status):
    process = project.start(*project.sweep_arguments(*THREE_GROUPS, "tracking=mlflow"))
    finished = first_samples(project)
    content = finished.read_bytes()
    wait_until(lambda: any(p.info["status"] == psutil.STATUS_STOPPED for p in project.processes()))
    process.send_signal(number)
    assert project.finish(process).status == status
    wait_until(lambda: not project.processes(), 10)
    assert {run.info.status for run in runs(project)} <= {"FINISHED", "KILLED"}

    resumed = project.run("resume", "out1", folder="out1")
    assert (resumed.status, set(resumed.statuses.values()), finished.read_bytes()) == (0, {"ok"}, content)
    assert [run.info.status for run in runs(project)] == ["FINISHED"] * 7


def test_resume_refuses_what_has_changed(project):
    source = project.write("unruly.py", UNRULY)
    process = project.start(*project.sweep_arguments(*MODEL, *THREE_GROUPS[2:]))
    first_samples(project)
    process.send_signal(signal.SIGINT)
    assert f"{sys.executable} -m runner resume out1" in project.finish(process).out

    refused = project.run("resume", "out1", env={"MKL_CBWR": "COMPATIBLE"})
    assert (refused.status, "MKL_CBWR was unset and is COMPATIBLE" in refused.said) == (1, True)
    source.write_text(UNRULY + "# edited")
    refused = project.run("resume", "out1")
    assert (refused.status, "unruly.py has changed" in refused.said) == (1, True)


@pytest.mark.extended
def test_an_interrupted_creation_of_the_store_does_no_harm(project):
    process = project.start(*project.sweep_arguments("model=pointwise_mlp", "tracking=mlflow"))
    wait_until(lambda: any(project.path.glob(".mlflow.db.partial*")))
    for started in project.processes():
        started.kill()
    project.finish(process)
    assert project.sweep("model=pointwise_mlp", "tracking=mlflow").status == 0
    assert len(runs(project)) == 2


def test_a_pause_is_no_sample(project):
    project.write(
        "slow.py",
        """
        import time, torch
        class Net(torch.nn.Module):
            def forward(self, x):
                open("called", "a").write(".")
                time.sleep(0.05)
                return x
        """,
    )
    process = project.start(
        *project.sweep_arguments("model=custom", "model.factory=slow.py:Net", "model.input_shape=[1]")
    )
    wait_until(lambda: (project.path / "called").exists() and (project.path / "called").stat().st_size > 1)
    everyone = project.processes()
    for member in everyone:
        member.suspend()
    time.sleep(3)
    for member in everyone:
        member.resume()
    assert project.finish(process).status == 0
    (cell,) = json.loads(first_samples(project).read_text())["cells"].values()
    assert max(ms for one in cell["replicates"] for times in (one["calls_ms"], *one["turns_ms"]) for ms in times) < 3000


def test_when_nothing_more_can_be_written_the_earlier_files_are_whole(project):
    process = project.start(*project.sweep_arguments(*THREE_GROUPS))
    finished = first_samples(project)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1000, 1000))
    stopped = project.finish(process, "out1")
    assert (stopped.status, "Cannot write" in stopped.err) == (1, True)
    assert json.loads(finished.read_text())["cells"]
    assert len(stopped.cells) == 6
    assert not list(project.path.glob("out1/**/.*.json.*"))


@pytest.mark.extended
def test_four_sweeps_at_once_all_finish_and_never_measure_together(project):
    project.write(
        "witness.py",
        """
        import os, torch
        class Net(torch.nn.Module):
            def forward(self, x):
                with open("calls", "a") as file:
                    file.write(os.environ["WHO"])
                return x
        """,
    )
    arguments = "model=custom", "model.factory=witness.py:Net", "model.input_shape=[1]", *BRIEF
    finished = [project.finish(process) for process in [project.start(*arguments, env={"WHO": who}) for who in "abcd"]]
    calls = (project.path / "calls").read_text()
    assert [one.status for one in finished] == [0] * 4
    assert sum(one != other for one, other in zip(calls, calls[1:], strict=False)) == 3  # noqa: RUF007
    assert any("Waiting for cpu" in one.err for one in finished)
    assert len(list(project.path.glob("multirun/*/*/results.json"))) == 4
    assert len(runs(project)) == 8
