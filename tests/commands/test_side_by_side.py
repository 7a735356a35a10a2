"""Replicates that start together, and templates that skip an import, must end up like any others."""

import json
import subprocess
import sys

import pytest

from runner.records.machine import Resolved
from tests.support.records import setup_of

ON_TWO_THREADS = """
import sys
from runner.worker import dispatch, side_by_side
from runner.worker.models import torchvision
import torch

assert "torch._dynamo" not in sys.modules and "torch._dynamo.utils" not in sys.modules
before = torch.__config__.parallel_info()
with side_by_side.on_one_thread():
    assert torch.get_num_threads() == 1
    torch.randn(64, 64) @ torch.randn(64, 64)
    torch.nn.Conv2d(3, 8, 3)(torch.randn(2, 3, 32, 32))
assert torch.__config__.parallel_info() == before and torch.get_num_threads() == 2
assert sys.modules["torchvision.ops.roi_align"].is_compile_supported("cpu")
"""


def started_alone(done):
    (file,) = (done.folder / "samples").iterdir()
    cells = json.loads(file.read_text())["cells"].values()
    return [[one["started_alone"] for one in cell["replicates"]] for cell in cells]


@pytest.mark.parametrize("side_by_side", [True, False])
def test_later_replicates_start_together_and_only_the_others_give_the_start_up(project, side_by_side):
    done = project.sweep("model=pointwise_mlp", "mode=eager,trace", f"measure.side_by_side={side_by_side}")
    assert started_alone(done) == [[True, not side_by_side]] * 2
    assert done.cells["trace"]["startups"] == 2 - side_by_side
    assert project.processes() == []


@pytest.mark.parametrize(
    ("overrides", "device"),
    [
        (["mode=compile"], "cpu"),
        (["mode=onnx"], "cpu"),
        (["model=custom", "model.factory=torch.nn:ReLU", "model.input_shape=[1]"], "cpu"),
        ([], "cuda:0"),
    ],
)
def test_what_could_notice_starts_alone(overrides, device):
    from runner.worker import side_by_side

    assert side_by_side.is_harmless(setup_of(), Resolved("cpu", 1, "steady"))
    assert not side_by_side.is_harmless(setup_of(*overrides), Resolved(device, 1, "steady"))


def test_neither_one_thread_nor_the_missing_import_leaves_a_trace(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    ran = subprocess.run([sys.executable, "-c", ON_TWO_THREADS], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
