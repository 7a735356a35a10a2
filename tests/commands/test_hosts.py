"""`host=`, against a real sshd that cannot see the project."""

import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import sshd
from tests.support.colleague import KEY, MODEL, write_project
from tests.support.project import ONCE, Project, wait_until

pytestmark = [pytest.mark.extended, pytest.mark.skipif(not sshd.IS_AVAILABLE, reason="it needs sshd, and root")]
LONG = "measure.min_sets=6", "measure.max_sets=6", "measure.set_ms=400", "measure.budget_s=3"


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    return tmp_path_factory.mktemp("projects")


@pytest.fixture(scope="module")
def server(tmp_path_factory, projects):
    with sshd.running(tmp_path_factory.mktemp("sshd"), hidden=projects, room_mb=400) as running:
        yield running


@pytest.fixture
def project(projects):
    project = Project(Path(tempfile.mkdtemp(dir=projects)))
    write_project(project)
    return project


def finished_sets(project):
    logs = project.path.glob("out1/samples/*.jsonl")
    return [line for file in logs for line in file.read_text().splitlines() if line]


def assert_nothing_is_left(server):
    wait_until(lambda: not server.processes(), 10)
    assert [path for path in server.temporary.rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_a_host_gets_the_project_and_computes_the_same_while_others_are_down(project, server):
    hosts = "host=local,box,down,stranger"

    done = project.sweep(*MODEL, hosts, "mode=eager,trace", "tracking=mlflow", env=server.env)

    assert (done.status, list(done.statuses.values())) == (3, ["ok"] * 4 + ["pending"] * 4), done.said
    here, there = done.cells["host=local trace"], done.cells["host=box trace"]
    assert there["output_sample"] == here["output_sample"] and there["speedup"]["baseline"] == "host=box eager"
    assert there["environment"]["torch"] == here["environment"]["torch"]
    assert "Connection refused" in done.cells["host=down eager"]["reason"]
    assert "Host key verification failed" in done.cells["host=stranger eager"]["reason"]
    table = json.loads(project.run("compare", done.folder, "--price", "box=0.36", "--format", "json").out)
    box = table["works"][0]["rows"][1]
    assert box["machine"] == "box" and box["cost_per_million"] == pytest.approx(100 / box["samples_per_s"])
    assert_nothing_is_left(server)
    kept = [*(server.folder.parent / "host-cache/torch-matrix/files").rglob("*"), *done.folder.rglob("*")]
    assert not any(KEY.encode() in file.read_bytes() for file in kept if file.is_file())
    assert project.run("reproduce", done.folder, "--trust", "tracking=none").status == 0


def test_a_host_that_is_killed_loses_no_finished_repeat(project, server):
    process = project.start(*project.sweep_arguments(*MODEL, "host=box", "mode=eager,trace", *LONG), env=server.env)
    wait_until(lambda: len(finished_sets(project)) >= 2, 280)
    for one in server.processes():
        one.kill()
    killed = project.finish(process, "out1")
    before = finished_sets(project)

    assert (killed.status, set(killed.statuses.values())) == (3, {"pending"}), killed.said
    assert "dropped out" in killed.cells["eager"]["reason"]
    write_project(project, activation="Tanh")
    assert "net.json has changed" in project.run("resume", "out1", env=server.env).said
    write_project(project)
    resumed = project.run("resume", "out1", folder="out1", env=server.env)

    assert resumed.status == 0 and resumed.cells["trace"]["replicates"] == 6, resumed.said
    (samples,) = project.path.glob("out1/samples/*.json")
    assert 4 <= len(turns_in(before)) < 12 and turns_in(before) < turns_in([samples.read_text()])
    assert_nothing_is_left(server)


def turns_in(texts):
    """The timed steps of each process, which no second measurement would give again."""
    cells = (cell for text in texts for cell in json.loads(text)["cells"].values())
    return {str(replicate["turns_ms"]) for cell in cells for replicate in cell["replicates"]}


def test_ctrl_c_leaves_nothing_running_there(project, server):
    process = project.start(*project.sweep_arguments(*MODEL, "host=box", "mode=eager,trace", *LONG), env=server.env)
    wait_until(lambda: finished_sets(project), 280)
    process.send_signal(signal.SIGINT)

    assert project.finish(process).status == 130
    assert_nothing_is_left(server)


def test_a_full_disk_leaves_the_cells_pending(project, server):
    process = project.start(*project.sweep_arguments(*MODEL, "host=box", *LONG), env=server.env)
    wait_until(lambda: finished_sets(project), 280)
    filler = f"head -c 500M /dev/zero > {server.temporary}/filler"
    subprocess.run([server.folder / "bin/ssh", "box", filler], capture_output=True)
    full = project.finish(process, "out1")
    subprocess.run([server.folder / "bin/ssh", "box", f"rm {server.temporary}/filler"], check=True)

    assert full.statuses == {"eager": "pending"} and "No space left" in full.cells["eager"]["reason"], full.said
    assert project.run("resume", "out1", folder="out1", env=server.env).statuses == {"eager": "ok"}


USES_IT = """
import sys, torch
sys.path.insert(0, "found/box/best")
import best, net
x = torch.rand(1, 600)
torch.testing.assert_close(best.load(net.build())(x), net.build()(x))
"""


def test_each_host_has_a_search_and_a_folder_of_its_own(project, server):
    arguments = *MODEL, "host=local,box", "mode=eager,trace", "measure=quick", "tracking=none", "hydra.sweep.dir=found"

    beside = project.start(*project.sweep_arguments(*MODEL, "host=other-box"), env=server.env)
    done = project.run("best", *arguments, env=server.env)
    project.finish(beside)

    assert done.status in (0, 5) and "On box:" in done.said and "not paired" in done.said, done.said
    subprocess.run([sys.executable, "-B", "-c", USES_IT], cwd=project.path, check=True)


SCRIPT = """
import json, os, dotenv, torch
dotenv.load_dotenv()
model = torch.nn.Linear(json.load(open("sizes.json"))["width"], int(os.environ["CLASSES"]))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    model(torch.ones(model.in_features)).sum().backward()
    optimizer.step()
"""


def test_a_script_runs_there_with_its_config(project, server):
    project.write("train.py", SCRIPT)
    project.write("sizes.json", '{"width": 3}')
    project.write(".env", "CLASSES=2")
    arguments = project.sweep_arguments("host=local,box", *ONCE)

    done = project.run(*arguments, "--", "python", "train.py", folder="out1", env=server.env)

    here, there = done.cells.values()
    assert done.status == 0 and there["losses"][:3] == here["losses"][:3] != [], done.said
