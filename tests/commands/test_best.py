"""`torch-matrix best`. The model sleeps, so that the answer does not depend on the machine."""

import signal
import subprocess
import sys

import pytest

from tests.support import forks
from tests.support.project import wait_until

NET = """
import time
import torch

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(16, 4)

    def forward(self, x):
        time.sleep(0.008)  # which a trace leaves out
        return super().forward(x)

def shortcut(model, example):
    return lambda x: x[:, :4]

def coarse(model, example):
    return lambda x: 1.1 * torch.nn.Linear.forward(model, x)

def only_in_the_runner(model, example):
    return lambda x: torch.nn.Linear.forward(model, x) + ("runner" not in type(example).__module__)
"""
MODEL = "model=custom", "model.factory=net.py:Net", "model.input_shape=[16]"
SETS = "measure.min_sets=4", "measure.max_sets=5"  # no verdict comes from fewer


@pytest.fixture
def user(project):
    project.write("net.py", NET)
    for mode in "shortcut", "only_in_the_runner":
        project.write(f"conf/mode/{mode}.yaml", f"prepare: net.py:{mode}")
    return project


def best(project, *overrides):
    return project.run(
        "best", "--config-dir", "conf", *project.sweep_arguments(*MODEL, *SETS, *overrides), folder="out1"
    )


def test_it_names_a_checked_winner_and_writes_code_that_runs_alone(user):
    done = best(user, "mode=eager,shortcut,trace", "requires_grad=no_grad", "precision=float32,bfloat16")

    found = done.results["best"]
    assert (done.status, found["cell"], found["recipe"]) == (0, done.cells["trace float32"]["id"], "best.py"), done.said
    assert found["confirmed"] and found["speedup"]["value"] > 10
    assert (done.statuses["shortcut float32"], done.statuses["trace bfloat16"]) == ("wrong", "skipped")
    assert "trace float32 is the best way" in done.said and "To let them in: " in done.said
    assert "Speed against deviation" in (done.folder / "report.html").read_text()
    assert user.run("report", "out1", "--recipe", "trace float32").out == (done.folder / "best.py").read_text()
    assert "gets no best.py: it is wrong" in user.run("report", "out1", "--recipe", "shortcut float32").said
    script = "import net, torch; from out1.best import prepare; x = torch.ones(1, 16); prepare(net.Net(), x)(x)"
    forks.run_with_torch("-c", script, cwd=user.path).check_returncode()
    assert (done.folder / "best/best.py").read_text() == (done.folder / "best.py").read_text()
    for said in "Folder out1/best", "import best fast = best.load()", "The weights are random":
        assert said in done.said
    assert "add model.checkpoint=FILE," in done.said
    assert "from model.pt. It accepts x: float32[1, 16] on cpu" in (done.folder / "report.html").read_text()
    again = user.run("reproduce", "out1", "--trust", "tracking=none", "--out", "again", folder="again")
    assert again.statuses == {"eager float32": "ok", "trace float32": "ok"}


def test_it_chooses_again_under_another_limit_and_leaves_the_first_answer_alone(user):
    user.write("conf/mode/coarse.yaml", "prepare: net.py:coarse\nlossy: true")
    in_float32 = "precision=float32", "dtype=auto"  # or a CPU with bfloat16 has more candidates
    first = best(user, "mode=eager,coarse", "requires_grad=no_grad", *in_float32, "limit.error=0.01")
    before = {file: file.read_bytes() for file in first.folder.rglob("*") if file.is_file()}
    assert first.results["best"]["cell"] == first.cells["eager"]["id"] and "over the limit" in first.said
    for typed, said in {
        "mode=trace": "Only limits can change",
        "limit.eror=1": "limit.error",
        "limit.error=5%": "limit.error=0.05 means 5%",
        "limit.memory_mb=-1": "a number above 0",
        "limit.metric_drop=0.01": "needs a metric or your data",
    }.items():
        refused = user.run("resume", "out1", typed)
        assert refused.status == 1 and said in refused.said and not (user.path / "out1-2").exists()

    again = user.run("resume", "out1", "limit.error=0.2", folder="out1-2")

    found = again.results["best"]
    assert (again.status, found["cell"], found["confirmed"]) == (0, first.cells["coarse"]["id"], True), again.said
    assert "limit.error=0.2" in again.results["arguments"] and "limit.error=0.01" not in again.results["arguments"]
    assert again.results["sweep_id"] != first.results["sweep_id"] and (again.folder / "best/own_mode.py").exists()
    assert {file: file.read_bytes() for file in before} == before
    user.write("net.py", NET.replace("1.1", "2"))
    assert "net.py has changed" in user.run("resume", "out1", "limit.error=0.2").said


@pytest.mark.extended
def test_a_recipe_that_fails_its_check_is_not_handed_over(user):
    done = best(user, "mode=eager,only_in_the_runner", "requires_grad=no_grad")

    assert done.status == 0, done.said
    assert done.results["best"]["cell"] == done.cells["eager"]["id"] and (done.folder / "best/best.py").exists()
    assert "only_in_the_runner: failed: its folder failed when it was tried" in done.said


@pytest.mark.extended
def test_throughput_takes_the_largest_batch_within_the_latency_limit(user, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # instances share out the threads that torch would use
    user.write("net.py", NET.replace("0.008", "0.02 + 0.01 * len(x)"))

    done = best(user, "mode=eager", "requires_grad=no_grad", "goal=throughput", "limit.latency_ms=170")

    found, winner = done.results["best"], done.cells["eager batch_size=8 instances=2 threads=1"]
    assert (found["cell"], found["recipe"], winner["deviation"]["same"]) == (winner["id"], "best.py", True), done.said
    assert "Start 2 workers. Each calls best.pin(N)" in done.said
    pinned = "import os, sys, best; best.pin(int(sys.argv[1])); print(*os.sched_getaffinity(0))"
    cores = [subprocess.check_output([sys.executable, "-c", pinned, n], cwd=done.folder).split() for n in "01"]
    assert all(cores) and not set(cores[0]) & set(cores[1])
    assert found["lost"][done.cells["eager batch_size=16"]["id"]] == "over limit.latency_ms"


@pytest.mark.extended
def test_no_candidate_within_the_limits_exits_with_3(user):
    done = best(user, "mode=eager", "limit.latency_ms=5")

    assert (done.status, done.results["best"]["cell"]) == (3, None) and "No candidate meets the limits" in done.said


@pytest.mark.extended
def test_a_time_limit_ends_a_candidate_that_would_take_longer(user):
    user.write("net.py", NET.replace("    return lambda x: x[:, :4]", "    time.sleep(3600)"))
    user.write("conf/mode/shortcut.yaml", "prepare: net.py:shortcut\ncompiles: true")

    done = best(user, "mode=eager,trace,shortcut", "requires_grad=no_grad", "limit.time_s=40")

    assert done.results["best"]["cell"] == done.cells["trace"]["id"], done.said
    assert "Not tried: shortcut" in done.said and "for want of time" in done.said and done.status == 0


def test_with_no_time_for_a_candidate_eager_is_not_called_the_best(user):
    user.write("net.py", NET.replace("    return lambda x: x[:, :4]", "    time.sleep(3600)"))

    done = best(user, "mode=eager,shortcut", "requires_grad=no_grad", "limit.time_s=8")

    assert (done.status, done.results["best"]["cell"]) == (5, None) and "best way" not in done.said
    assert "Time ran out before" in done.said or "limit.time_s passed" in done.said
    assert "add a new limit.time_s" in user.run("resume", "out1").said


STOPPING = """
import os, pathlib, traceback

def stop_at(*places):
    '''Where the test has asked for it, say so and wait for the signal.'''
    wanted = pathlib.Path("stop")
    if wanted.exists() and wanted.read_text() in places:
        wanted.unlink()
        time.sleep(3600)

class Stopping(Net):
    def forward(self, x):
        stop_at(*(frame.name for frame in traceback.extract_stack()))
        return super().forward(x)

def build():
    journal = pathlib.Path("out1/jobs/journal.jsonl")
    stop_at(str(journal.read_text().count("\\n") if journal.exists() else 0))
    return Stopping()
"""


def stopped(user, where, signal_, *command):
    user.write("stop", where)
    process = user.start(*command)
    wait_until(lambda: not (user.path / "stop").exists() or process.poll() is not None)
    process.send_signal(signal_)
    return user.finish(process, "out1")


def test_stopped_in_every_stage_and_resumed_it_keeps_its_sets_and_its_saved_build(user):
    user.write("net.py", NET + STOPPING)
    model = "model=custom", "model.factory=net.py:build", "model.input_shape=[16]"
    arguments = user.sweep_arguments(*model, *SETS, "mode=eager,trace", "requires_grad=no_grad")
    journal = user.path / "out1/jobs/journal.jsonl"

    assert stopped(user, "0", signal.SIGKILL, "best", *arguments).results["best"]["cell"] is None
    stopped(user, "1", signal.SIGKILL, "resume", "out1")  # while trace is built
    confirming = stopped(user, "4", signal.SIGINT, "resume", "out1")
    assert confirming.status == 130 and "Unconfirmed: trace is the best so far" in confirming.said
    assert "resume out1" in confirming.said.replace(str(user.path) + "/", "")
    (saved,) = user.path.glob("out1/jobs/builds/*/saved/model.pt")
    built, early = saved.stat().st_mtime_ns, journal.read_text()

    trying = stopped(user, "hand_over", signal.SIGINT, "resume", "out1")
    assert "stopped before it was written and tried" in trying.said and "limit.time_s" not in trying.said
    stopped(user, "hand_over", signal.SIGKILL, "resume", "out1")
    assert not list(user.path.glob("out1/best*")) and saved.stat().st_mtime_ns == built
    assert journal.read_text().startswith(early)
    assert "--trust" in user.run("resume", "out1", env={"XDG_STATE_HOME": str(user.path / "stranger")}).said

    done = user.run("resume", "out1", folder="out1")

    found, trace = done.results["best"], done.cells["trace"]
    assert (done.status, found["cell"], found["confirmed"], found["recipe"]) == (0, trace["id"], True, "best.py")
    assert trace["replicates"] == trying.cells["trace"]["replicates"] and trace["deviation"]["same"]
    assert {one.name for one in user.path.glob("out1/jobs/*")} == {"ended.json", "builds"} and not user.processes()


def test_a_wrong_candidate_loses_though_it_is_the_fastest_and_an_exact_one_may_draw_its_own_dropout(user):
    dropping = """
class Dropping(Net):
    def forward(self, x):
        return torch.nn.functional.dropout(super().forward(x), 0.5, self.training)

def other_masks(model, example):
    return lambda x: torch.nn.functional.dropout(torch.nn.Linear.forward(model, x).flip(1), 0.5).flip(1)

def scaled(model, example):
    return lambda x: 30 * torch.nn.Linear.forward(model, x)
"""
    user.write("net.py", NET + dropping)
    for mode in "other_masks", "scaled":
        user.write(f"conf/mode/{mode}.yaml", f"prepare: net.py:{mode}")
    model = "model=custom", "model.factory=net.py:Dropping", "model.input_shape=[16]", "batch_size=64"
    arguments = user.sweep_arguments(*model, *SETS, "task=train", "mode=eager,scaled,other_masks")

    done = user.run("best", "-cd", "conf", *arguments, "precision=float32", "task.fused=false", folder="out1")

    assert done.statuses["scaled"] == "wrong" and done.results["best"]["cell"] == done.cells["other_masks"]["id"]
    assert "within eager's own spread" in done.said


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


def test_the_fastest_lossy_candidate_is_tried_again_with_its_fragile_layer_in_float(project):
    slow_in_float32 = """
    import time
    import fragile_layer

    def build():
        model = fragile_layer.build()
        model.blocks[0].first.register_forward_hook(lambda _, x, y: time.sleep(0.005 * (y.itemsize == 4)))
        return model
    """
    project.add_case("fragile_layer")
    project.write("net.py", slow_in_float32)
    model = "model=custom", "model.factory=net.py:build", "model.input_shape=[32]", "threads=1"
    ways = "mode=eager", "requires_grad=no_grad", "dtype=auto", "precision=float32,bfloat16", "limit.error=0.1"
    done = project.run("best", *project.sweep_arguments(*model, *ways, *SETS), folder="out1")

    assert done.statuses["eager bfloat16"] == "wrong"
    assert "eager bfloat16 keep_float=blocks.1.first is the best" in done.said
    assert "KeepFloat(['blocks.1.first']" in (done.folder / "best.py").read_text()


def test_the_largest_batch_is_found_by_the_whole_processes_peak(project):
    project.write("net.py", "def widen(x):\n    return x.repeat(1, 2**20).sum(1)\n")  # 4 MB for each row
    model = "model=function", "model.function=net.py:widen", "model.input_shape=[1]", "goal=batch", "tracking=none"
    assert "Add limit.memory_mb" in project.run("best", *model).said

    done = project.run("best", *model, "limit.memory_mb=900", "hydra.sweep.dir=out", folder="out")

    trials, (cell,) = done.results["best"]["trials"], done.results["cells"]
    size, empty_mb = cell["axes"]["batch_size"], trials[0]["memory_mb"] - 8
    assert done.status == 0 and f"batch_size={size} is the largest that fits in 900 MB" in done.said
    assert 4 * size == pytest.approx(0.97 * 900 - empty_mb, rel=0.08) and empty_mb > 100
    assert "is the largest" in project.run("report", "out").out and "fits" in (done.folder / "report.html").read_text()
