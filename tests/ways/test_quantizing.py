"""ONNX Runtime's int8, and its kernel for attention."""

import runpy

import onnx
import onnxruntime
import pytest

from runner.ways.runtimes import onnx as way

pytestmark = pytest.mark.filterwarnings("ignore")

CONVOLUTIONS = """
class build(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, padding=1), nn.Linear(8, 4)

    def forward(self, x, shift):
        y = self.first(x).relu()
        return self.head((self.second(y) + y).relu().mean((2, 3))) + shift

def inputs(batch_size):
    return {"x": torch.randn(batch_size, 3, 8, 8), "shift": torch.randn(batch_size, 4)}
"""
TWICE = """
class build(nn.Linear):
    def __init__(self):
        super().__init__(32, 32)

    def forward(self, x):
        return super().forward(super().forward(x).relu())

def inputs(batch_size):
    return torch.randn(batch_size, 32)
"""
# The first row ends early. The second is all padding, except where the exporter itself would get that wrong.
ATTENTION = """
class build(nn.Linear):
    def __init__(self, kind):
        super().__init__(8, 8)
        self.kind = kind

    def forward(self, x):
        q = super().forward(x).view(-1, 5, 2, 4).transpose(1, 2)
        keep = (torch.arange(5) < torch.tensor([3, self.kind == "broadcast", 5])[:, None])[:, None, None]
        mask = {"whole": keep.expand(3, 1, 5, 5), "broadcast": keep, "lowest": ~keep * torch.finfo().min}.get(self.kind)
        k = q[:, :, :3] if mask is None else q
        return nn.functional.scaled_dot_product_attention(q, k, k, mask, is_causal=mask is None)

def inputs(batch_size):
    return torch.randn(3, 5, 8)
"""


def operators(folder):
    return [node.op_type for node in onnx.load(folder / "model.onnx", load_external_data=False).graph.node]


def test_int8_static_takes_convolutions_and_can_be_calibrated_again(in_process):
    cell, _, folder = in_process.hand_over(CONVOLUTIONS, "mode=onnx", "quantize=none,int8_static", "limit.error=0.1")
    best, own = (runpy.run_path(str(file)) for file in (folder / "best.py", in_process.last_file))
    model, small, large = own["build"](), own["inputs"](8), own["inputs"](8)
    large = {"shift": large["shift"], "x": 30 * large["x"]}

    with pytest.warns(UserWarning, match="calibrated on one call"):
        narrow = best["prepare"](model, **small)
    for calls, cause in (
        ([], "list of calls"),
        ([[small["x"]]], "without targets"),
        ([small, own["inputs"](3)], "shape"),
    ):
        with pytest.raises(ValueError, match=cause):
            best["calibrate"](model, calls)
    wide = best["calibrate"](model, [small, large])

    assert cell.facts.quantized_share > 0.95 and cell.facts.calibration_rows == 64
    assert len({file.stat().st_mode for file in folder.iterdir() if file.is_file()}) == 1
    wanted = model(**large)
    errors = [float((fast(**large) - wanted).abs().max() / wanted.abs().max()) for fast in (wide, narrow)]
    assert errors[0] < 0.05 and errors[1] > 0.3


def test_a_calibrated_linear_layer_runs_in_int8(in_process, tmp_path):
    folder = in_process.hand_over("def build():\n    return nn.Linear(16, 4)", "mode=onnx", "quantize=int8_static")[2]
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "ran.onnx")

    onnxruntime.InferenceSession(folder / "model.onnx", options)

    ran = {node.op_type for node in onnx.load(tmp_path / "ran.onnx", load_external_data=False).graph.node}
    assert "MatMulIntegerToFloat" in ran and "Gemm" not in ran


def test_only_onnx_is_calibrated(in_process):
    (cell,) = in_process.net(TWICE, "quantize=int8_static").results.cells

    assert cell.status == "skipped" and "needs mode=onnx" in cell.reason


def test_a_layer_that_is_used_twice_is_right_both_times(in_process):
    done = in_process.net(TWICE, "mode=onnx", "quantize=int8,int8_weights,int8_static")

    assert [0.99 < cell.deviation.cosine < 1 for cell in done.results.cells] == [True] * 3, done


@pytest.mark.parametrize(
    ("kind", "is_fused"), [("whole", True), ("causal", True), ("broadcast", False), ("lowest", False)]
)
def test_attention_is_fused_only_where_that_gives_torchs_results(in_process, kind, is_fused):
    cell, _, folder = in_process.hand_over(ATTENTION, "mode=onnx", f"+model.kwargs.kind={kind}")

    assert cell.check.largest_error < 1e-5
    assert ("Attention" in operators(folder)) == (is_fused and way.has_right_attention())
