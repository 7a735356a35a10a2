from dataclasses import replace

import pytest
import torch

from runner.analysis.explanation.work import work_of
from runner.records.explanation import Ceiling, Counted, Kernel
from runner.records.results import StepTime
from runner.records.samples import Facts, ReplicateSamples
from runner.worker.explain.flops import count_work
from runner.worker.tasks.build import build_reference
from runner.workloads.task.worker.steps import TaskSteps
from tests.support.records import bare_cells, planned

ATTENTION = """
class Net(nn.Module):
    def forward(self, x):
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal={})
build = Net
"""
PROJECTIONS, SCORES = 2 * 8 * 10 * 16 * 4 * 16, 4 * 8 * 10 * 10 * 16
DEPTHWISE = 2 * 8 * 6 * 10 * 10 * 9


@pytest.mark.parametrize(
    ("model", "shape", "settings", "flops"),
    [
        ("nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))", [16], "", 2 * 8 * (16 * 32 + 32 * 4)),
        ("nn.Linear(16, 32)", [16], "requires_grad=inference_mode", 2 * 8 * 16 * 32),
        ("nn.Linear(16, 32)", [16], "task=train task.accumulate=3", 3 * 2 * (2 * 8 * 16 * 32)),
        ("nn.Conv2d(3, 5, 3, stride=2, padding=1)", [3, 10, 10], "", 2 * 8 * 5 * 5 * 5 * 27),
        ("nn.Conv2d(6, 6, 3, padding=1, groups=6)", [6, 10, 10], "task=train requires_grad=inputs", 3 * DEPTHWISE),
        ("nn.ConvTranspose2d(4, 2, 2, stride=2)", [4, 5, 5], "task=train", 2 * (2 * 8 * 4 * 25 * 2 * 4)),
        (ATTENTION.format(False), [2, 10, 8], "", SCORES),
        (ATTENTION.format(True), [2, 10, 8], "", SCORES * 55 / 100),
        (ATTENTION.format(False), [2, 10, 8], "task=train", 3 * SCORES),
        ("nn.TransformerEncoderLayer(16, 2, 4, batch_first=True)", [10, 16], "", PROJECTIONS + SCORES + 4 * 80 * 64),
    ],
)
def test_flops_are_those_of_arithmetic(in_process, model, shape, settings, flops):
    found = counted(in_process, model, shape, *settings.split())
    assert (found.flops, found.not_counted) == (flops, [])


def test_what_has_no_formula_is_named(in_process):
    model = "class build(nn.Module):\n    def forward(self, x):\n        return torch.fft.rfft(x).abs()\n"
    assert counted(in_process, model, [16]).not_counted == ["aten::_fft_r2c"]


def test_batches_of_several_lengths_are_all_counted(in_process):
    data = "def data(batch_size):\n    return [torch.randn(batch_size, 1, n, 4) for n in (2, 2, 2, 2, 2, 2, 2, 50)]\n"
    file = in_process.file(ATTENTION.format(False) + data)
    setup = planned("model=custom", f"model.factory={file}:build", f"model.data={file}:data").cells[0].setup
    assert count_of(setup).flops == 4 * 4 * (7 * 2**2 + 50**2) / 8


def test_bytes_are_those_that_operators_read_and_write(in_process):
    found = counted(in_process, "nn.Sequential(nn.Linear(16, 32, bias=False), nn.Flatten(), nn.Tanh())", [16])
    weights, rows, product = 4 * 16 * 32, 4 * 8 * 16, 4 * 8 * 32
    assert (found.weight_bytes, found.matrix_bytes) == (weights, weights + rows + product)
    assert found.bytes == weights + rows + 3 * product


def counted(in_process, model, shape, *settings):
    file = in_process.file(model if "\n" in model else f"def build():\n    return {model}\n")
    overrides = "model=custom", f"model.factory={file}:build", f"model.input_shape={shape}", "batch_size=8"
    return count_of(planned(*overrides, *settings).cells[0].setup)


def count_of(setup):
    with TaskSteps(build_reference(setup, torch.device("cpu"))).running() as steps:
        return count_work(steps)


def work(flops=0, bytes=0, operations=1, waiting_ms=0, slowdown=1):
    """A step takes 10 ms. The ceiling is 100 GFLOP/s and 10 GB/s, and the machine is slower in the rounds."""
    step, phases = StepTime(10, 10, 10, 10, 10, 10), {"data": waiting_ms, "forward": 10 - waiting_ms}
    cell = replace(bare_cells("a")[0], step_ms=step, facts=Facts(1), phases_ms=phases)
    ceiling = Ceiling(Kernel("products", 1e10), [1e11 / slowdown] * 3)
    replicate = ReplicateSamples(0, 0, 0, 0, [], 0, [[10 * slowdown]] * 3, ceiling=ceiling)
    return work_of(cell, Counted(flops, bytes, operations=operations), [replicate], None)


@pytest.mark.parametrize(
    ("step", "limit"),
    [
        ({"flops": 7e8, "bytes": 1e7, "operations": 1000}, "arithmetic"),
        ({"flops": 1e8, "bytes": 8e7}, "memory"),
        ({"flops": 1e7, "bytes": 4e7, "operations": 1000}, "overhead"),
        ({"flops": 2e8, "waiting_ms": 7}, "loader"),
        ({"flops": 1e7, "bytes": 1e6}, "unknown"),
    ],
)
def test_the_limit_is_what_explains_most_of_the_step(step, limit):
    assert work(**step).bottleneck == limit


def test_the_share_is_paired_by_round_and_withheld_beyond_the_ceiling():
    assert work(flops=7e8, slowdown=2).share_of_ceiling == pytest.approx(0.7)
    beyond = work(flops=2e9)
    assert (beyond.share_of_ceiling, beyond.bottleneck, beyond.flops_per_s) == (None, "unknown", 2e11)


@pytest.mark.extended
def test_every_mode_has_its_own_operators_and_a_ceiling(project):
    model = "model=regression_mlp", "task=inference", "batch_size=4", "threads=1"
    done = project.sweep(*model, "mode=eager,onnx,openvino", "explain=true", "measure.templates=1")
    assert done.status == 0, done.said
    names = {way: {one["name"] for one in cell["operators"]} for way, cell in done.cells.items()}
    assert "aten::addmm" in names["eager"] and names["onnx"] & {"Gemm", "FusedGemm"}
    assert "FullyConnected" in names["openvino"] and not any("aten" in name for name in names["onnx"])
    for cell in done.cells.values():
        found = cell["work"]
        assert found["flops"] == 2 * 4 * (5 * 20 + 20 * 20 + 20) and found["rounds"] >= 4
        assert found["share_of_ceiling"] == pytest.approx(found["flops_per_s"] / found["ceiling_flops_per_s"])
    assert "Milliseconds by kind of operator" in done.said and "onnx and openvino: the kinds are not known" in done.said
    assert 'class="bar kind1"' in (done.folder / "report.html").read_text().partition("<h3>Why</h3>")[2]
