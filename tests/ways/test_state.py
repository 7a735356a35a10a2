"""Models that keep state: a graph takes their place only if it shares that state, or has no need of it."""

import runpy
import warnings

import pytest
import torch

from runner.ways.bounds import beyond_bounds, bounds_of
from runner.ways.settings.placement import Placement
from runner.ways.watching import leaving_buffers

pytestmark = pytest.mark.filterwarnings("ignore")

NET = """
class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.plain = nn.Linear(16, 16), torch.zeros(16)
        self.register_buffer("kept", torch.zeros(16))
        self.register_buffer("cache", torch.zeros(0), persistent=False)
        self.register_buffer("scratch", torch.zeros(16), persistent=False)

    def forward(self, x):
        {}
        return self.layer(x)

class build(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.encoder, self.head = Encoder(), nn.Linear(16, 4)

    def encode(self, x):
        return self.encoder(x)

    def score(self, x):
        return self(x).sum()

    def forward(self, x):
        return self.head(self.encoder(x))
"""
IN_PLACE = "x = x + self.kept; self.kept.copy_(x[0].detach())"
FILLS_A_CACHE = "self.cache = self.cache if len(self.cache) else torch.arange(16.0); x = x + self.cache"


def handed_over(in_process, text, *way):
    folder = in_process.hand_over(text, *way)[2]
    return runpy.run_path(str(folder / "best.py")), runpy.run_path(in_process.last_file)["build"]


@pytest.mark.parametrize(
    ("line", "way", "why"),
    [
        (IN_PLACE, "mode=trace", "writes to its buffer `encoder.kept`"),
        (IN_PLACE, "mode=trace apply_to=encoder", "writes to its buffer `kept`"),
        (IN_PLACE, "mode=trace apply_to=head", None),
        (IN_PLACE, "mode=script task=train", None),
        ("self.kept.copy_(x[0])", "mode=trace", "writes to its buffer"),
        ("self.kept = 0.9 * self.kept + x.detach().mean(0)", "mode=script task=train", "writes to its buffer"),
        ("x = x + self.scratch; self.scratch.copy_(x[0])", "mode=trace", "keeps state from call to call"),
        (
            "x = x + self.plain / 2; self.plain = x[0].detach()",
            "mode=script task=train",
            "keeps state from call to call",
        ),
        ("self.scratch.copy_(x[0]); x = x + self.scratch", "mode=trace", None),
        (FILLS_A_CACHE, "mode=script", None),
    ],
)
def test_a_copy_of_state_that_matters_does_not_win(in_process, line, way, why):
    in_process.as_shipped = True

    done = in_process.net(NET.format(line), *way.split())

    (cell,) = done.results.cells
    assert cell.ok and (why in cell.unfit if why else cell.unfit is None), done


def test_a_graph_that_shares_the_weights_notices_new_ones(in_process):
    best, build = handed_over(in_process, NET.format("x = x - self.kept"), "mode=trace")
    x = torch.randn(8, 16)

    for module, name in ("encoder", "kept"), ("head", "bias"):
        fast = best["prepare"](model := build(), x)
        old = getattr(owner := model.get_submodule(module), name)
        setattr(owner, name, type(old)(old + 1))
        with pytest.warns(match="weights or buffers have changed"):
            torch.testing.assert_close(fast(x), model(x))


TUNABLE = """
import types

class Slotted:
    __slots__ = ("shift",)

class Squash:
    def __init__(self):
        self.gains, self.skipped = torch.ones(4).numpy(), set()

    def __call__(self, x):
        return x if "all" in self.skipped else x.tanh() * float(self.gains[1])

class build(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.squash, self.slotted = Squash(), Slotted()
        self.slotted.shift = 0
        self.head, self.temperature, self.config = nn.Linear(16, 4), 1.0, types.SimpleNamespace(shift=0)
        self._deep, self.prior, self.history = ({"scales": [1.0]},), torch.zeros(4), []

    def forward(self, x):
        self.latest = self.head(x).detach()
        if not torch.jit.is_scripting():
            self.history.append(len(x))
        scaled = self.squash(self.head(x)) * self._deep[0]["scales"][0]
        return scaled / self.temperature + self.config.shift + self.slotted.shift + self.prior
"""


def test_no_change_to_the_model_leaves_the_old_answer(in_process):
    best, build = handed_over(in_process, TUNABLE, "mode=freeze")
    x = torch.randn(8, 16)
    changes = [
        lambda model: setattr(model, "temperature", 0.1),
        lambda model: setattr(model.config, "shift", 1),
        lambda model: model._deep[0]["scales"].insert(0, 2.0),
        lambda model: model.prior.add_(5),
        lambda model: setattr(model.slotted, "shift", 1),
        lambda model: model.squash.gains.fill(2),
        lambda model: model.squash.skipped.add("all"),
        lambda model: setattr(model, "head", torch.nn.Linear(16, 4)),
        lambda model: model.head.register_forward_hook(lambda module, args, output: -output),
        lambda model: model.head.weight.data.copy_(torch.ones(4, 16)),
    ]

    for change in changes:
        fast = best["load"](model := build())
        before = fast(x)
        change(model)
        with pytest.warns(match="changed since it was built"):
            assert all(torch.equal(fast(x), model(x)) for _ in range(2)) and not torch.equal(fast(x), before)


def test_what_forward_sets_by_itself_is_no_change(in_process):
    best, build = handed_over(in_process, TUNABLE, "mode=freeze")
    fast, x = best["load"](model := build()), torch.randn(8, 16)
    model(x)
    fast(x)
    model(x)
    latest = model.latest

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fast(x)

    assert model.latest is latest  # so the graph has run


LOOKING_UP = """
class build(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(50, 16)

    def forward(self, ids, x):
        return self.table(ids.view(-1, 3)).sum(1) + x.relu()

def inputs(rows):
    return torch.randint(50, (rows, 3)), torch.randn(rows, 16)
"""


def test_a_runtime_of_its_own_invents_no_answer_for_nan_or_an_unknown_id(in_process):
    best, _ = handed_over(in_process, LOOKING_UP, "mode=openvino")
    fast, ids, x = best["load"](), torch.zeros(8, 3).long(), torch.ones(8, 16)

    assert fast(ids + 49, x).shape == (8, 16)
    for inputs, why in ((ids - 1, x), "outside 0 to 49"), ((ids + 50, x), "outside"), ((ids, x * torch.nan), "NaN"):
        with pytest.raises(ValueError, match=why):
            fast(*(tensor.numpy() for tensor in inputs))
    # After an operator on a large input, torch's threads would spin, and the runtime's steps take twice as long.
    with torch.profiler.profile() as profiler:
        fast(ids, x)
    assert {"aten::min", "aten::max", "aten::all"}.isdisjoint(event.name for event in profiler.events())


@pytest.mark.parametrize(
    "column", ["ids[:, 1]", "ids.unbind(1)[1]", "ids[:, 1:].long()[:, 0]", "ids.split([1, 1, 1], 1)[1].flatten()"]
)
def test_each_column_of_ids_has_the_bounds_of_its_own_table(column):
    class Columns(torch.nn.Embedding):
        def forward(self, ids):
            return super().forward(eval(column).long()) + ids[:, :1].nan_to_num()

    good = torch.tensor([[-7, 4, 99], [torch.nan, 0, 0]])
    bounded = [(0, "ids", *bounds_of(torch.export.export(Columns(5, 2), (good,)), [good])[0])]

    for convert in torch.clone, torch.Tensor.numpy:
        problems = [beyond_bounds([convert(ids)], bounded) for ids in (good, good + 1, good - 1)]
        assert list(map(bool, problems)) == [False, True, True]


def test_a_frozen_backbone_stays_in_eval_mode_and_one_that_was_only_loaded_so_does_not():
    def block():
        return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).eval()

    model = torch.nn.Sequential(block().requires_grad_(False), block())

    Placement("cpu", training=True).on_model(model)

    assert [part[1].training for part in model] == [False, True]


def test_a_filled_cache_is_no_other_weight(in_process):
    best, build = handed_over(in_process, NET.format(FILLS_A_CACHE), "mode=freeze")
    model, x = build(), torch.randn(8, 16)

    for _ in range(2):
        torch.testing.assert_close(best["load"](model)(x), model(x))


def test_a_frozen_part_stays_fast_until_gradients_must_pass_through_it(in_process):
    frozen = "self.encoder.requires_grad_(False).eval()\n    def train(self, mode=True): return self\n"
    text = NET.format("pass").replace("\n    def encode", f"        {frozen}    def encode")
    best, build = handed_over(in_process, text, "task=train", "mode=freeze", "apply_to=encoder")
    fast, x = best["load"](model := build()), torch.randn(8, 16)
    optimizer = torch.optim.AdamW(model.parameters())

    with pytest.warns() as caught:
        for _ in range(2):
            fast(x).sum().backward()
            optimizer.step()
        passed_on = [one for one in caught if "goes to the model" in str(one.message)]
        model.requires_grad_(True)
        fast(x).sum().backward()

    assert not passed_on and model.encoder.layer.weight.grad.any()


@pytest.mark.parametrize("way", ["mode=trace", "mode=eager task=train"])
def test_what_stands_for_a_method_is_not_taken_for_the_model(in_process, way):
    best, build = handed_over(in_process, NET.format("pass"), "model.method=encode", *way.split())
    fast, x = best["load"](model := build()), torch.randn(8, 16)

    torch.testing.assert_close(fast.eval().encode(x), model.encode(x))
    assert not hasattr(fast, "score")


def test_buffers_are_put_back_after_a_call_that_raises():
    model = torch.nn.BatchNorm1d(2)

    with pytest.raises(ZeroDivisionError), leaving_buffers(model):
        model(torch.randn(8, 2) + 5).sum().item() / 0

    assert model.running_mean.tolist() == [0, 0] and model.num_batches_tracked == 0


SMALL = "def build():\n    return nn.Sequential(nn.Linear(16, 4), nn.Tanh())"


@pytest.mark.parametrize("mode", ["freeze", "onnx"])
def test_an_input_that_needs_a_gradient_gets_it_or_is_refused(in_process, mode):
    best, build = handed_over(in_process, SMALL, f"mode={mode}")
    x = torch.randn(8, 16, requires_grad=True)
    fast = best["prepare"](model := build(), x.detach())

    with pytest.warns(match="an input needs a gradient"):
        assert torch.equal(*(torch.autograd.grad(call(x).sum(), x)[0] for call in (fast, model)))
    with pytest.raises(ValueError, match="an input needs a gradient"):
        best["load"]()(x)
    with torch.no_grad():
        assert best["load"]()(x).shape == (8, 4)


def test_a_hook_that_a_graph_would_not_call_is_refused_but_the_models_own_are_not(in_process):
    own = SMALL.replace("return", "model =") + "\n    model.register_forward_hook(lambda m, x, y: -y)\n    return model"
    best, build = handed_over(in_process, own, "mode=freeze")
    model, x = build(), torch.randn(8, 16)
    assert torch.allclose(best["prepare"](model, x)(x), model(x), atol=1e-5)

    model[0].register_forward_hook(lambda module, args, output: None)

    for make in best["load"], lambda model: best["prepare"](model, x):
        with pytest.raises(ValueError, match="forward hooks that this way would not call"):
            make(model)
