"""The README's commands in real processes, on a simulated CUDA machine and on a simulated Mac."""

import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.forks import ROOT
from tests.support.project import brief
from tests.support.tiny_models import encoder, sentences

pytestmark = pytest.mark.extended

README = (ROOT / "README.md").read_text(encoding="utf-8").replace("\\\n", "")
COMMANDS = [shlex.split(line) for line in re.findall(r"^\$ (?:torch-matrix|python -m runner) (.+)", README, re.M)]
SWEEP, UI, REPRODUCE, BEST, SCRIPT = COMMANDS
SMALL = ("model.input_shape=[3,32,32]",)  # since each operator is simulated in Python
DEVICES = {"cuda": "cuda:0", "mac": "mps"}
ON_ITS_DEVICE = """
import sys, torch
model = torch.nn.Linear(2, 2).to(sys.argv[1])
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    model(torch.ones(2).to(sys.argv[1])).sum().backward()
    optimizer.step()
"""


@pytest.fixture(params=DEVICES)
def machine(request):
    return request.param


@pytest.fixture
def run(project, machine):
    def run(*arguments, folder="out"):
        return project.run(*arguments, folder=folder, env=elsewhere(machine))

    return run


def elsewhere(machine):
    return {"SIMULATED": machine, "PYTHONPATH": str(Path(ROOT, "tests/support/elsewhere"))}


def briefly(command, *more):
    at = command.index("--") if "--" in command else len(command)
    return [*command[:at], *more, *brief(more, "tracking=none", "hydra.sweep.dir=out"), *command[at:]]


def devices(done):
    return {name: cell["environment"].get("device") for name, cell in done.cells.items() if cell["status"] == "ok"}


def test_the_first_sweep_is_shown_and_reproduced(run, project, machine):
    tracked = "tracking=mlflow", "measure.max_sets=1"
    done = run(*briefly(SWEEP, *SMALL, *tracked))
    server = project.start(*UI, "--port", 0, env=elsewhere(machine))
    link = server.stdout.readline()
    server.send_signal(signal.SIGINT)
    again = run(*REPRODUCE, "--out", "again", "tracking=none", folder="again")

    on_the_gpu = dict.fromkeys(["eager", "trace", "script"], DEVICES[machine])
    assert (done.status, devices(done)) == (0, on_the_gpu), done.said
    assert all(cell["peak_process_mb"] > 100 for cell in done.cells.values())
    assert done.results["sweep_id"] in link and project.finish(server).status == 0
    assert devices(again) == on_the_gpu and "The weights are the same" in again.said, again.said


def test_best_hands_over_a_pipeline_and_tries_the_cpus_runtimes_beside_mps(run, project, machine):
    model = encoder(project.path / "model", "mean_tokens")
    project.write("texts.txt", "\n".join(sentences(16)))
    command = [word for word in BEST if not word.startswith(("model.name=", "tracking.register="))]
    fixed = "requires_grad=no_grad", "attention=auto", "threads=1", "precision=float32", "dtype=auto", "tf32=auto"
    few = "mode=eager,onnx", "quantize=none", "apply_to=null", *fixed, "measure.max_sets=1"

    done = run(*briefly(command, f"model.name={model}", *few))

    assert done.status == (0 if done.results["best"]["confirmed"] else 5), done.said
    assert done.results["best"]["folder"]["pipeline"]["likeness"] > 0.999, done.said
    assert all(cell["peak_process_mb"] for cell in done.cells.values() if cell["status"] == "ok")
    if machine == "mac":
        assert devices(done) == {"eager device=mps": "mps", "eager device=cpu": "cpu", "onnx device=cpu": "cpu"}
    else:
        assert 'pip install "onnxruntime-gpu>=1.27"' in done.cells["onnx"]["reason"]


def test_the_script_stays_on_the_cpu(run, project, machine):
    shutil.copytree(ROOT / "examples", project.path / "examples")
    command = briefly(SCRIPT, "measure.max_sets=1")
    if machine == "mac":
        assert "add task.protect=false" in run(*command).said
        command.insert(0, "task.protect=false")

    done = run(*command)

    assert (done.status, devices(done)) == (0, {"contiguous": "cpu", "channels_last": "cpu"}), done.said


def test_each_cell_of_a_script_is_followed_to_its_own_device(run, project, machine):
    project.write("train.py", ON_ITS_DEVICE)
    command = [f"+args.on=cpu,{DEVICES[machine]}", "task.protect=false", "--", "python", "train.py", "{on}"]

    done = run(*briefly(command, "measure.max_sets=1"))

    assert list(devices(done).values()) == ["cpu", DEVICES[machine]], done.said
