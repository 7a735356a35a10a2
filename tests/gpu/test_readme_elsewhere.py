"""The README's commands in real processes, on a simulated CUDA machine and on a simulated Mac."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.forks import ROOT
from tests.support.project import brief

pytestmark = pytest.mark.extended

README = (ROOT / "README.md").read_text(encoding="utf-8").replace("\\\n", "")
COMMANDS = [shlex.split(line) for line in re.findall(r"^\$ (?:torch-matrix|python -m runner) (.+)", README, re.M)]
SMALL = ("model.input_shape=[3,32,32]",)  # of resnet18, since each operator is simulated in Python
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
        env = {"SIMULATED": machine, "PYTHONPATH": str(Path(ROOT, "tests/support/elsewhere"))}
        return project.run(*arguments, folder=folder, env=env)

    return run


def briefly(command, *more):
    at = command.index("--") if "--" in command else len(command)
    return [*command[:at], *more, *brief(more, "tracking=none", "hydra.sweep.dir=out"), *command[at:]]


def devices(done):
    return {name: cell["environment"].get("device") for name, cell in done.cells.items() if cell["status"] == "ok"}


def test_the_readme_has_no_command_but_those_below():
    assert [command[0] for command in COMMANDS] == ["-m", "best", "memory_format=contiguous,channels_last"]


def test_the_first_sweep(run, machine):
    done = run(*briefly(COMMANDS[0], *SMALL, "measure.max_sets=1"))

    assert (done.status, devices(done)) == (0, dict.fromkeys(["eager", "trace", "script"], DEVICES[machine])), done.said
    assert all(cell["peak_process_mb"] > 100 for cell in done.cells.values())


def test_best_hands_over_a_folder_and_tries_the_cpus_runtimes_beside_mps(run, machine):
    done = run(
        *briefly(
            COMMANDS[1],
            *SMALL,
            "mode=eager,onnx",
            "requires_grad=no_grad",
            "memory_format=contiguous",
            "threads=1",
            "cudnn_benchmark=auto",
        )
    )

    assert done.status == (0 if done.results["best"]["confirmed"] else 5), done.said
    assert (done.folder / "best/best.py").exists(), done.said
    assert all(cell["peak_process_mb"] for cell in done.cells.values() if cell["status"] == "ok")
    if machine == "mac":
        assert devices(done) == {"eager device=mps": "mps", "eager device=cpu": "cpu", "onnx device=cpu": "cpu"}
    else:
        assert 'pip install "onnxruntime-gpu>=1.27"' in done.cells["onnx"]["reason"]


def test_the_script_stays_on_the_cpu(run, project, machine):
    shutil.copytree(ROOT / "examples", project.path / "examples")
    command = briefly(COMMANDS[2], "measure.max_sets=1")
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
