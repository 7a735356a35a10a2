"""`torch-matrix best`. The model sleeps, so that the answer does not depend on the machine."""

import signal
import subprocess
import sys

import pytest

from tests.support.project import wait_until

NET = """
import time
import torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(16, 4)

    def forward(self, x):
        time.sleep(0.02)  # which a trace leaves out
        return super().forward(x)

def shortcut(model, example):
    return lambda x: x[:, :4]

def only_in_the_runner(model, example):
    return lambda x: torch.nn.Linear.forward(model, x) + ("runner" not in type(example).__module__)
"""
MODEL = "model=custom", "model.factory=net.py:Net", "model.input_shape=[16]"


@pytest.fixture
def user(project):
    project.write("net.py", NET)
    for mode in "shortcut", "only_in_the_runner":
        project.write(f"conf/mode/{mode}.yaml", f"prepare: net.py:{mode}")
    return project


def best(project, *overrides):
    return project.run("best", "--config-dir", "conf", *project.sweep_arguments(*MODEL, *overrides), folder="out1")


def test_it_names_a_checked_winner_and_writes_code_that_runs_alone(user):
    done = best(user, "mode=eager,shortcut,trace", "requires_grad=no_grad", "precision=float32,bfloat16")

    found = done.results["best"]
    assert (done.status, found["cell"], found["recipe"]) == (0, done.cells["trace float32"]["id"], "best.py"), done.said
    assert found["confirmed"] and found["speedup"]["value"] > 10
    assert (done.statuses["shortcut float32"], done.statuses["trace bfloat16"]) == ("wrong", "skipped")
    assert "trace float32 is the best way" in done.said and "To let them in: " in done.said
    assert "Speed against deviation" in (done.folder / "report.html").read_text()
    assert user.run("report", "out1", "--recipe", "trace float32").out == (done.folder / "best.py").read_text()
    assert "gets no recipe: it is wrong" in user.run("report", "out1", "--recipe", "shortcut float32").said
    script = "import net, torch; from out1.best import prepare; x = torch.ones(1, 16); prepare(net.Net(), x)(x)"
    assert subprocess.run([sys.executable, "-c", script], cwd=user.path).returncode == 0
    assert (done.folder / "best/best.py").read_text() == (done.folder / "best.py").read_text()
    for said in "Folder out1/best", "from model.pt. It accepts x: float32[1, 16] on cpu", "The weights are random":
        assert said in done.said
    again = user.run("reproduce", "out1", "--trust", "tracking=none", "--out", "again", folder="again")
    assert again.statuses == {"eager float32": "ok", "trace float32": "ok"}


@pytest.mark.extended
def test_a_recipe_that_fails_its_check_is_not_handed_over(user):
    done = best(user, "mode=eager,only_in_the_runner", "requires_grad=no_grad")

    assert done.results["best"]["recipe"] is None and not list(done.folder.glob("best*"))
    assert "There is no recipe: it failed when it was tried" in done.said


@pytest.mark.extended
def test_throughput_takes_the_largest_batch_within_the_latency_limit(user):
    user.write("net.py", NET.replace("0.02", "0.02 + 0.01 * len(x)"))

    done = best(user, "mode=eager", "requires_grad=no_grad", "goal=throughput", "limit.latency_ms=170")

    found, winner = done.results["best"], done.cells["eager batch_size=8"]
    assert (found["cell"], found["recipe"], winner["deviation"]["same"]) == (winner["id"], "best.py", True), done.said
    assert found["lost"][done.cells["eager batch_size=16"]["id"]] == "over limit.latency_ms"


@pytest.mark.extended
def test_no_candidate_within_the_limits_exits_with_3(user):
    done = best(user, "mode=eager", "limit.latency_ms=5")

    assert (done.status, done.results["best"]["cell"]) == (3, None) and "No candidate meets the limits" in done.said


@pytest.mark.extended
def test_a_time_limit_ends_a_candidate_that_would_take_longer(user):
    user.write("net.py", NET.replace("    return lambda x: x[:, :4]", "    time.sleep(3600)"))
    user.write("conf/mode/shortcut.yaml", "prepare: net.py:shortcut\ncompiles: true")

    done = best(user, "mode=eager,trace,shortcut", "limit.time_s=60")

    assert done.results["best"]["cell"] == done.cells["trace"]["id"], done.said
    assert "Not tried: shortcut and any later candidates, for want of time" in done.said


def test_ctrl_c_gives_the_best_so_far(user):
    process = user.start(
        "best", *user.sweep_arguments(*MODEL, "mode=eager,trace", "measure.min_sets=999", "measure.max_sets=999")
    )
    results = user.path / "out1/results.json"
    wait_until(lambda: results.exists() and '"name": "trace"' in results.read_text())
    process.send_signal(signal.SIGINT)

    done = user.finish(process, "out1")

    assert done.status == 130 and "Unconfirmed: trace is the best so far" in done.said
    assert not user.processes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("best precision=bfloat16", "limit.error=0.01"),
        ("best goal=thruput", "Did you mean throughput?"),
        ("best limit.time_s=0", "above 0"),
        ("goal=throughput", "Type `best` before"),
    ],
)
def test_mistakes_are_refused(project, arguments, message):
    done = project.run(*arguments.split())

    assert done.status == 1 and message in done.said


@pytest.mark.extended
def test_where_the_whole_model_cannot_be_captured_its_largest_part_is(user):
    branching = """
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = Body()

    def forward(self, x):
        return self.body(x) * (1 if x.sum() > 0 else 2)
"""
    user.write("net.py", NET.replace("class Net", "class Body") + branching)

    done = best(user, "mode=eager,trace", "requires_grad=no_grad")

    assert done.statuses["trace"] == "wrong" and "trace apply_to=body is the best way" in done.said, done.said
