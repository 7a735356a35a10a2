"""ONNX Runtime, quantization, casts, attention and CUDA's flags, each with a fault that the check must catch."""

import subprocess
import sys

import pytest
import torch

from runner.worker.tasks.build import build_task
from tests.support.records import setup_of

pytestmark = pytest.mark.filterwarnings("ignore")

MLP = """
def build():
    return nn.Sequential(nn.Linear(16, 256), nn.ReLU(), nn.Linear(256, 8), nn.LayerNorm(8))
"""
KEYWORDS = """
class build(nn.Linear):
    def __init__(self):
        super().__init__(16, 4)

    def forward(self, x, *, mask, scale):
        return {"scores": super().forward(x) * scale, "kept": [mask.sum(1)]}

def inputs(batch_size):
    return {"x": torch.randn(batch_size, 16), "mask": torch.rand(batch_size, 3) > 0.5, "scale": 2.0}
"""
OTHER_WHEN_EXPORTED = """
class build(nn.Linear):
    def __init__(self):
        super().__init__(16, 4)

    def forward(self, x):
        return super().forward(x) * (1.01 if torch.compiler.is_exporting() else 1)
"""
OUTLIER_WEIGHT = """
def build():
    model = nn.Linear(17, 8)
    model.weight.data[:, 16] = 1000  # it meets only zeros, but leaves the others no precision
    return nn.Sequential(nn.ConstantPad1d((0, 1), 0), model)
"""
ATTENTION = """
class Attention(nn.Module):
    def __init__(self, scale=0.25):
        super().__init__()
        self.fused_attn, self.scale = True, scale

    def forward(self, x):
        x = x.expand(1, 1, -1, -1)
        if self.fused_attn:
            return nn.functional.scaled_dot_product_attention(x, x, x)
        return (x @ x.mT * self.scale).softmax(-1) @ x

build = Attention
"""


@pytest.mark.extended
def test_onnx_is_exported_once_and_runs_on_the_cells_threads(project):
    done = project.sweep("model=pointwise_mlp", "mode=eager,onnx", "threads=2", "shapes=varying", "batch_size=4")

    cell = done.cells["onnx"]
    assert cell["check"]["method"] == "close" and cell["speedup"], done.said
    assert cell["facts"]["mode"] == {"provider": "CPUExecutionProvider", "threads": 2}
    assert cell["environment"]["libraries"].keys() == {"onnxruntime"}
    assert len(list(done.folder.glob("logs/*"))) == 2 and cell["warm_start_ms"] < cell["prepare_ms"]


def test_onnx_keeps_keywords_and_nesting_and_cannot_train(in_process):
    done = in_process.net(KEYWORDS, "mode=onnx", "task=inference,train")

    assert done.statuses == {"inference": "ok", "train": "unsupported"}, done


def test_a_model_that_exports_as_another_is_wrong_under_onnx(in_process):
    assert in_process.net(OTHER_WHEN_EXPORTED, "mode=eager,onnx").statuses == {"eager": "ok", "onnx": "wrong"}


def test_the_path_for_a_device_gives_what_the_hosts_does(tmp_path):
    from runner.ways.runtimes import onnx

    model, rows = torch.nn.Linear(4, 2).eval(), torch.randn(4, 3).T
    torch.onnx.export(model, (rows,), dynamo=True, verbose=False).save(tmp_path / "model.onnx")
    session = onnx.import_onnxruntime().InferenceSession(tmp_path / "model.onnx")

    torch.testing.assert_close(onnx.on_device(session, "cpu", 0)(rows), [model(rows).detach()])


def test_onnx_runtimes_telemetry_is_off_before_its_import(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    script = """
import os, sys
class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watcher())
import runner.ways.runtimes.onnx
runner.ways.runtimes.onnx.preload()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


def test_a_missing_extra_costs_its_cells_and_names_its_install_command(in_process, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchao", None)

    exact, quantized = in_process.net(MLP, "quantize=none,int8").results.cells

    assert (exact.status, quantized.status) == ("ok", "unsupported") and "pip install torchao" in quantized.reason


@pytest.mark.parametrize("mode", ["eager", "onnx"])
def test_quantization_reports_its_share_and_its_deviation_from_the_exact_model(in_process, mode):
    done = in_process.net(MLP, f"mode={mode}", "quantize=int8,int8_weights")

    for cell in done.results.cells:
        assert cell.ok and 1e-4 < cell.deviation.error < 0.1, done
        assert cell.facts.quantized_share == pytest.approx(6144 / 6424, abs=0.005)
    assert "96% of the weights were quantized" in done.said


@pytest.mark.parametrize("mode", ["eager", "onnx"])
def test_quantization_that_ruins_a_model_is_over_the_limit(in_process, mode):
    done = in_process.net(OUTLIER_WEIGHT, f"mode={mode}", "quantize=int8", "limit.error=0.1")

    assert [cell.status for cell in done.results.cells] == ["wrong"], done


def test_quantization_is_skipped_where_it_would_change_nothing(in_process):
    done = in_process.net("build = lambda: nn.LayerNorm(16)", "quantize=int8", "mode=eager,onnx")
    training = in_process.net(MLP, "quantize=int8", "task=train")

    assert {*done.statuses.values(), *training.statuses.values()} == {"skipped"}, done


def test_a_cast_is_compared_with_the_weights_as_they_were(in_process):
    fine = "def build():\n    model = nn.Linear(16, 4)\n    model.bias.data.fill_(1001)\n    return Less(model)\n"
    less = "class Less(nn.Sequential):\n    def forward(self, x):\n        return self[0].bias - 1000 + 0 * x[:, :4]\n"

    done = in_process.net(MLP, "dtype=auto,bfloat16", "mode=eager,trace")
    ruined = in_process.net(less + fine, "dtype=auto,bfloat16", "limit.error=0.1")

    cast = done.cells["dtype=bfloat16 trace"]
    assert cast.facts.dtypes == ["bfloat16"] and 1e-3 < cast.deviation.error < 0.1, done
    assert ruined.statuses == {"dtype=auto": "ok", "dtype=bfloat16": "wrong"}


def test_a_cast_of_a_model_that_exists_only_once_claims_no_match(in_process):
    (cell,) = in_process.net("build = nn.Linear(16, 4)", "dtype=bfloat16").results.cells

    assert cell.deviation is None and "its weights were cast" in cell.not_compared


def test_attention_is_switched_read_back_and_compared(in_process):
    done = in_process.net(ATTENTION, "attention=auto,eager,math,flash,efficient")
    faulty = in_process.net(ATTENTION, "attention=auto,eager", "+model.kwargs.scale=0.3")

    assert list(done.statuses.values()) == ["ok"] * 4 + ["unsupported"], done
    assert [cell.facts.attention for cell in done.results.cells[:2]] == ["sdpa", "eager"]
    assert not any(cell.differs for cell in done.results.cells) and faulty.cells["attention=eager"].differs


def test_ways_that_cannot_apply_are_skipped(in_process):
    attention = in_process.net(MLP, "attention=eager,sdpa,flash")
    flags = in_process.net(MLP, "tf32=true,false", "cudnn_benchmark=auto,true")
    freezing = in_process.net(MLP, "mode=compile", "mode.freezing=true", "task=train")

    assert {status for done in (attention, flags, freezing) for status in done.statuses.values()} == {"skipped"}


def test_cudas_flags_hold_only_while_their_cell_runs():
    def flags():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark

    before, on, off = flags(), setup_of("tf32=true", "cudnn_benchmark=True"), setup_of("tf32=false")
    with build_task(on, torch.device("cpu")).running():
        assert flags() == (True, True, True)
    with build_task(off, torch.device("cpu")).running():
        assert flags() == (False, False, False)

    assert flags() == before and on.is_lossy and not off.is_lossy


@pytest.mark.extended
def test_freezing_is_caught_where_a_buffer_changes_behind_its_back(project):
    net = """
        import torch

        class Net(torch.nn.Linear):
            def __init__(self):
                super().__init__(16, 4)
                self.register_buffer("scale", torch.full([64], 0.5))

            @torch.compiler.disable
            def flip(self):
                self.scale.neg_()

            def forward(self, x):
                self.flip()
                return super().forward(x) * self.scale.exp().sum()
    """
    model = "model=custom", f"model.factory={project.write('net.py', net)}:Net", "model.input_shape=[16]"

    done = project.sweep(*model, "mode=compile", "mode.freezing=false,true")

    assert done.statuses == {"freezing=false": "ok", "freezing=true": "wrong"}, done.said
