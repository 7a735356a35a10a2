"""Our own code on Apple's GPU, which lacks float64 and some operators."""

import pytest
import torch

from runner.ways.settings.precision import Cast
from runner.workloads.script.worker.evidence import Recorder
from tests.support import mps_kernels
from tests.support.simulated_gpu import MacCard

pytestmark = pytest.mark.filterwarnings("ignore")

NET = "build = lambda: nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 4))"
CLASSIFIER = """
build = lambda: nn.Linear(16, 4)
def data(batch_size):
    return [(torch.randn(batch_size, 16),) for _ in range(4)]
"""


@pytest.fixture
def on_mps(in_process, monkeypatch):
    in_process.card = MacCard(monkeypatch, ns_per_byte=1000)
    return in_process


def test_the_list_of_kernels_tells_operators_apart():
    assert mps_kernels.has(torch.ops.aten.add.Tensor) and not mps_kernels.has(torch.ops.aten.mkldnn_linear.default)


def test_the_simulated_device_refuses_float64_to_our_code(on_mps):
    with on_mps.card.new_context().answering("start"), pytest.raises(TypeError, match="float64"):
        Cast("float64").convert(torch.ones(1).to("mps"))


def assert_all_was_judged(found):
    assert set(found.statuses.values()) == {"ok"} and "MPS" not in found.said, found
    assert not any(cell.unchecked or cell.not_evaluated for cell in found.cells.values()), found


@pytest.mark.parametrize(
    "overrides", [["mode=eager,trace", "explain=true"], ["task=train", "mode=eager,script", "layers=true"]]
)
def test_sweeps_use_only_what_mps_has(on_mps, overrides):
    assert_all_was_judged(on_mps.net(NET, *overrides))


@pytest.mark.parametrize("output", ["classes", "values", "embedding"])
def test_and_so_do_the_metrics(on_mps, output):
    file = on_mps.file(CLASSIFIER)
    model = "model=custom", f"model.factory={file}:build", f"model.data={file}:data", f"model.output={output}"

    found = on_mps.sweep(*model, "batch_size=64", "dtype=auto,float16", "limit.metric_drop=0.5", "explain=true")

    assert_all_was_judged(found)
    assert found.results.cells[1].evaluation


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4, 5)])
def test_a_scripts_tensors_are_sampled_there_alike_in_any_layout(on_mps, shape):
    tensor, recorder = torch.randn(shape), Recorder()
    laid_out = tensor.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else tensor

    with on_mps.card.new_context().answering("start"):
        recorder.note_batch(laid_out.to("mps"))
        sample = recorder.data

    assert sample == tensor.take(torch.linspace(0, tensor.numel() - 1, 64, dtype=torch.float64).long()).tolist()
