"""Does a cell compute what the baseline computes?"""

import pytest

from runner.analysis.exit_status import judge
from runner.records.errors import UserError
from runner.render.answers import gate
from runner.render.formats import csv
from runner.tracking import names
from tests.support.records import matrix, planned

pytestmark = pytest.mark.filterwarnings("ignore")

SLIP = "model.kwargs.slip=false,true", "versus=[model.kwargs.slip]", "gate=true"


def test_other_results_are_in_every_view(in_process):
    done = in_process.case("early_return", *SLIP)
    cell = done.cells["slip=true"]
    assert (cell.status, cell.deviation.same, done.cells["slip=false"].deviation) == ("ok", False, None)
    assert cell.deviation.error > 1 > 0.5 > abs(cell.deviation.cosine)
    assert "The results differ: slip=true deviates from slip=false" in done.said.partition(" step ms ")[0]
    assert "verdict deviation" in done.said
    assert "come from random weights and inputs" in done.said
    text = gate.render(done.results, 0, [])
    assert "The results differ" in text.partition("\n")[0]
    assert "Gate passed" not in text
    assert csv.row(cell)["deviation.error"] == cell.deviation.error
    assert names.cell_metrics(cell)["deviation/error"] == pytest.approx(cell.deviation.error, rel=1e-5)


def test_a_limit_makes_them_wrong(in_process):
    done = in_process.case("early_return", *SLIP, "limit.error=0.0001")
    cell = done.cells["slip=true"]
    assert (cell.status, cell.speedup, cell.step_ms, judge(done.results)[0]) == ("wrong", None, None, 3)
    assert "limit.error=0.0001" in cell.reason
    assert cell.deviation.error > 1


def test_lower_precision_is_compared_with_float32(in_process):
    axes = "mode=eager,trace", "precision=float32,bfloat16"
    done = in_process.case("lossy_variance", *axes)
    assert set(done.statuses.values()) == {"ok"}
    assert [cell.name for cell in done.cells.values() if cell.differs] == ["eager bfloat16", "trace bfloat16"]
    assert done.cells["trace bfloat16"].deviation.error > 1
    assert "(exactly). The results differ: eager bfloat16 and trace bfloat16 deviate from eager float32" in done.said
    assert list(in_process.case("lossy_variance", *axes, "limit.error=0.05").statuses.values()) == ["ok", "wrong"] * 2


def test_a_lossy_baseline_is_compared_with_its_exact_self(in_process):
    lossy, exact = in_process.case("early_return", "precision=bfloat16,float32").cells.values()
    assert (lossy.deviation.baseline, exact.deviation.baseline, exact.deviation.error) == ("float32", "float32", 0)
    assert 0.001 < lossy.deviation.error < 0.05
    assert in_process.case("lossy_variance", "precision=bfloat16", "limit.error=0.05").statuses == {"eager": "wrong"}


def test_advice_to_turn_gradients_off_says_what_that_changes(in_process):
    done = in_process.case("padded_encoder", "requires_grad=params,no_grad")
    assert done.cells["no_grad"].differs
    assert "torch.no_grad():`, if you can accept that it changes the results" in done.said


VERSIONS = """
    class build(nn.Module):
        def __init__(self, change):
            super().__init__()
            self.change, self.drop = change, nn.Dropout(0.3)
            self.add_module("renamed" if change == "renamed" else "first", nn.Linear(16, 32))
            self.last = nn.Linear(32, 4)
            if change == "frozen":
                self.first.requires_grad_(False)
            if change == "other_weights":
                self.last.reset_parameters()

        def forward(self, x):
            hidden = getattr(self, "renamed" if self.change == "renamed" else "first")(x)
            if self.change == "detached":
                hidden = hidden.detach()
            if self.change == "reassociated":
                hidden = hidden / 3 * 3
            if self.change == "other_dropout":
                torch.rand(1)
            with torch.autocast("cpu", enabled=self.change == "autocast_inside"):
                y = self.last(self.drop(hidden.tanh())).float()
            return {"narrower": y[:, :2], "zeros": y * 0}.get(self.change, y)
"""
SAME, DIFFERS = "same", "differs"
CHANGES = {
    "renamed": SAME,
    "reassociated": SAME,
    "detached": DIFFERS,
    "frozen": DIFFERS,
    "autocast_inside": DIFFERS,
    "narrower": "another shape",
    "other_dropout": "vary from run to run",
    "zeros": DIFFERS,
}


def test_changes_to_a_model_in_training(in_process):
    axes = f"model.kwargs.change=none,{','.join(CHANGES)}", "versus=[model.kwargs.change]", "task=train"
    done = in_process.net(VERSIONS, *axes)
    for change, expected in CHANGES.items():
        cell = done.cells[f"change={change}"]
        assert expected in (cell.not_compared or (DIFFERS if cell.differs else SAME)), (change, done)
    limited = in_process.net(VERSIONS, *axes, "limit.error=0.0001")
    assert [cell.status == "ok" for cell in limited.cells.values()][1:] == [how == SAME for how in CHANGES.values()]


def test_other_weights_are_named_as_the_cause(in_process):
    done = in_process.net(VERSIONS, "model.kwargs.change=none,other_weights", "versus=[model.kwargs.change]")
    assert "and their weights differ" in done.said


def test_strategies_are_compared_on_the_gradients_that_both_have(in_process):
    done = in_process.sweep("model=simple_net", "requires_grad=params,head,inputs")
    assert [cell.deviation.error for cell in done.cells.values() if cell.deviation] == [0, 0]
    assert "Outputs and gradients of head and inputs match those of params (exactly)." in done.said


@pytest.mark.parametrize(
    ("axis", "why"),
    [("batch_size=2,4", "another shape"), ("seed=0,1", "other inputs"), ("task=train,inference", "task")],
)
def test_other_work_is_not_compared_and_says_why(in_process, axis, why):
    done = in_process.sweep("model=simple_net", axis, f"versus=[{axis.partition('=')[0]}]")
    cell = done.results.cells[1]
    assert (cell.status, cell.deviation, why in cell.not_compared) == ("ok", None, True)
    assert "results not compared with the baseline's" in done.said


CLASSIFIER = """
    GENERATOR = torch.Generator().manual_seed(0)
    ROWS, WEIGHT = torch.randn(200, 16, generator=GENERATOR), torch.randn(10, 16, generator=GENERATOR)

    def build():
        layer = nn.Linear(16, 10, bias=False)
        layer.weight.data.copy_(WEIGHT)
        return layer

    def inputs(batch_size):
        return ROWS[:batch_size]

    def targets(batch_size):
        return (ROWS[:batch_size] @ WEIGHT.T).argmax(1)

    def accuracy(output, targets):
        return (output.argmax(1) == targets).float().mean()

    def no_number(output, targets):
        return output
"""
ROUNDING_MODE = """
    def rounded(model, example, levels):
        step = model.weight.abs().max() / levels
        quantized = nn.Module()
        quantized.register_buffer("weight", (model.weight / step).round().to(torch.int8))
        quantized.forward = lambda x: x @ (quantized.weight * step).T
        return quantized
"""


def test_a_lossy_mode_is_timed_and_its_cost_in_accuracy_shown(in_process):
    in_process.add_modes(ROUNDING_MODE, "rounded", settings="lossy: true\nlevels: 1")
    asked = "batch_size=200", "model.targets=FILE:targets", "mode=eager,rounded", "mode.levels=127,1"
    done = in_process.net(CLASSIFIER, *asked, "model.metric=FILE:accuracy")
    eager, fine, coarse = done.cells.values()
    assert (eager.metric, coarse.status, coarse.check) == (1, "ok", None)
    assert coarse.metric == coarse.deviation.metric < 0.9 < fine.metric
    assert coarse.deviation.top1 < 0.9 < fine.deviation.top1
    assert "same top-1" in done.said
    assert f"metric {coarse.metric:.4g} against 1 on 200 rows" in done.said
    assert "weights" not in fine.random_data

    limited = in_process.net(CLASSIFIER, *asked, "model.metric=FILE:accuracy", "limit.metric_drop=0.05")
    assert list(limited.statuses.values()) == ["ok", "ok", "wrong"]
    broken = in_process.net(CLASSIFIER, "mode=eager,trace", "model.metric=FILE:no_number")
    assert [(c.status, "model.metric" in c.reason) for c in broken.cells.values()] == [("failed", True)] * 2


def test_weights_are_random_even_from_the_factorys_own_seed(in_process):
    net = "def build():\n    torch.manual_seed(7)\n    return nn.Linear(16, 4)\n"
    assert in_process.net(net, "precision=bfloat16").cells["eager"].random_data == ["weights", "inputs"]


def test_limits_and_metrics_change_no_id():
    assert planned("limit.error=0.1", "model.metric=torch:dist").cells[0].id == planned().cells[0].id


def test_a_targets_own_argument_may_be_called_metric(project):
    project.write("conf/model/knn.yaml", "_target_: torch.nn.Identity\nmetric: cosine\ninput_shape: [1]")
    options = matrix("--config-dir", project.path / "conf", "model=knn").drafts[0].setup.model.options
    assert (options["kwargs"], "metric" in options) == ({"metric": "cosine"}, False)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("limit.error=-1", "from 0 up"),
        ("limit.error=5%", "limit.error"),
        ("limit.error=0.1,0.2", "takes one value"),
        ("limit.eror=0.1", "Did you mean limit.error"),
        ("limit.metric_drop=0.1", "Add model.metric="),
        ("model.metric=accuracy", "does not name a function"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(argument, message):
    with pytest.raises(UserError, match=message):
        matrix(argument)
