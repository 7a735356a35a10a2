import pytest

from runner.analysis.explanation.blame import to_spare
from tests.support.records import planned

FROZEN_BRANCH = """
class Gate(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

def build():
    return nn.Sequential(nn.Linear(16, 16, bias=False), nn.Sequential(nn.Tanh(), Gate()), nn.Linear(16, 4))
"""
NORMED_CONVOLUTIONS = """
def build():
    first, second, third = (nn.Conv2d(16, 16, 3, bias=False) for _ in range(3))
    return nn.Sequential(first, nn.BatchNorm2d(16), second, nn.BatchNorm2d(16), third)

def inputs(batch_size):
    return torch.randn(batch_size, 16, 8, 8)
"""
OVERFLOW = """
class Energy(nn.Module):
    def forward(self, x):
        return (1000 * x).square().mean(1, keepdim=True).sqrt() / 1000 * x

def build():
    return nn.Sequential(nn.Linear(16, 16), Energy(), nn.Linear(16, 4))
"""


@pytest.mark.parametrize(
    ("way", "under", "module"),
    [
        ("precision=bfloat16", "bfloat16", "blocks.1.first"),
        ("dtype=bfloat16 mode=trace", "bfloat16", "blocks.1.first"),
        ("precision=bfloat16 task=train", "bfloat16", "blocks.1.first"),
        ("quantize=int8", "int8", "blocks.1.first.linear"),
        ("quantize=int8 mode=onnx", "int8", "blocks.1.first.linear"),
    ],
)
def test_a_fragile_layer_is_named_first_and_keep_float_cures_it(in_process, way, under, module):
    settings = f"+model.kwargs.under={under}", "limit.error=0.1", *way.split()
    (broken,) = in_process.case("fragile_layer", *settings, "explain=true").cells.values()
    assert broken.status == "wrong" and to_spare(broken) == [module], broken.layer_errors
    (cured,) = in_process.case("fragile_layer", *settings, f"keep_float=[{module}]").cells.values()
    assert cured.ok and 1e-4 < cured.deviation.error < 0.1, cured.reason


@pytest.mark.parametrize("kind", ["int8_weights", "int8_static"])
def test_onnx_runtime_quantizes_all_but_what_is_kept(in_process, kind):
    done = in_process.case("fragile_layer", "mode=onnx", f"quantize={kind}", "keep_float=blocks.0")
    (cell,) = done.cells.values()
    assert cell.facts.quantized_share == pytest.approx(2 / 3, abs=0.04), done


@pytest.mark.parametrize(("kept", "share"), [("0", 2 / 3), ("[0,4]", 1 / 3)])
def test_a_convolution_stays_in_float_after_its_batch_norm_is_folded_into_it(in_process, kept, share):
    done = in_process.net(NORMED_CONVOLUTIONS, "mode=onnx", "quantize=int8_static", f"keep_float={kept}")
    (cell,) = done.cells.values()
    assert cell.facts.quantized_share == pytest.approx(share, abs=0.04), done


def test_the_module_that_a_mode_gets_wrong_is_named(in_process):
    done = in_process.net(FROZEN_BRANCH, "mode=eager,trace", "explain=true")
    assert [one.module for one in done.cells["trace"].layer_errors] == ["1.1"], done
    assert "keep_float" not in done.said and not done.cells["eager"].layer_trials


def test_a_cell_that_overflows_is_explained_though_it_cannot_be_timed(in_process):
    done = in_process.net(OVERFLOW, "dtype=float32,float16", "explain=true")
    assert not done.cells["dtype=float16"].ok and to_spare(done.cells["dtype=float16"]) == ["1"], done


def test_what_is_kept_is_not_blamed_and_stays_in_the_command(in_process):
    done = in_process.case("fragile_layer", "precision=float32,bfloat16", "keep_float=blocks.0", "explain=true")
    assert not any(one.module.startswith("blocks.0") for one in done.cells["bfloat16"].layer_errors)
    assert "keep_float=[blocks.0,blocks.1.first]" in done.said


def test_a_name_that_does_not_exist_is_told(in_process):
    (cell,) = in_process.case("fragile_layer", "precision=bfloat16", "keep_float=block.1").cells.values()
    assert cell.status == "failed" and "keep_float=block.1 names no submodule; the model has blocks," in cell.reason


def test_names_that_look_like_numbers_stay_as_typed():
    cells = planned("precision=bfloat16", "keep_float=1.10,[1.10,2],[]", "apply_to=0.10").cells
    assert [(cell.setup.keep_float, cell.setup.apply_to) for cell in cells] == [
        ("1.10", "0.10"),
        (["1.10", "2"], "0.10"),
        (None, "0.10"),
    ]


def test_what_is_handed_over_keeps_the_module_in_float_in_another_model(in_process):
    import runpy

    import torch

    from tests.cases import fragile_layer

    _, _, folder = in_process.hand_over("fragile_layer", "dtype=bfloat16", "keep_float=blocks.1.first")
    model, rows = fragile_layer.build(), fragile_layer.inputs(8)
    expected = model(rows).detach()
    fast = runpy.run_path(str(folder / "best.py"))["prepare"](model, rows)
    assert (fast(rows) - expected).abs().max() < 0.1
    assert [model.blocks[n].first.weight.dtype for n in (0, 2)] == [torch.bfloat16] * 2


ENCODER = """
def build():
    model = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    model.linear1.bias.data += 1000  # which the next layer takes away again
    model.linear2.bias.data -= 1000 * model.linear2.weight.sum(1)
    return model

def inputs(batch_size):
    return torch.randn(batch_size, 4, 16)
"""
BY_ITS_WEIGHT = """
class build(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(16, 16), nn.Linear(16, 4)

    def forward(self, x):
        return nn.functional.linear(self.body(x), self.head.weight) + 1000 - 1000
"""


def test_keep_float_reaches_into_a_transformer_layers_fast_path(in_process):
    done = in_process.net(ENCODER, "precision=bfloat16", "keep_float=null,[linear1,linear2]")
    broken, cured = (cell.deviation.error for cell in done.cells.values())
    assert broken > 0.3 and cured < 0.05


def test_what_keep_float_cannot_reach_is_neither_timed_nor_advised(in_process):
    done = in_process.net(BY_ITS_WEIGHT, "precision=bfloat16", "keep_float=null,head", "explain=true")
    assert "keep_float=head is never called as a module" in done.cells["keep_float=head"].reason
    assert "(model) is the model's own forward" in done.said and "To keep the worst" not in done.said
