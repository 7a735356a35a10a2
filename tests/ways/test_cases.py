"""Models that a fast way would silently get wrong, each with what its user must get."""

import copy
import runpy

import pytest
import torch
from torch.nn.utils import prune

from runner.search import variations
from runner.search.standings import obstacle
from tests.support.project import CASES

pytestmark = pytest.mark.filterwarnings("ignore")

ASKS_THE_VALUES = """
class build(nn.Linear):
    def __init__(self):
        super().__init__(16, 4)

    def forward(self, x):
        {}
        return super().forward(x)
"""


def best_and_case(folder, name):
    return runpy.run_path(str(folder / "best.py")), runpy.run_path(str(CASES / f"{name}.py"))


def test_another_flag_or_a_new_mask_is_not_ignored(in_process):
    _, handed, folder = in_process.hand_over("frozen_flag", "mode=freeze")
    best, case = best_and_case(folder, "frozen_flag")
    model, x = case["build"](), torch.randn(8, 6, 8)
    fast = best["prepare"](model, **case["inputs"](8))

    assert handed.accepts == ["x: float32[8, 6, 8] on cpu"]
    for name, value in {"normalize": True, "keep": (torch.rand(8, 6) > 0.5).float() + 0.1}.items():
        torch.testing.assert_close(fast(x=x, **{name: value}), model(x, **{name: value}))
        with pytest.raises(ValueError, match=f"`{name}` is .*, and was left out when it was built"):
            best["load"]()(x=x, **{name: value})


def test_varying_rows_do_not_stand_for_other_lengths(in_process):
    cell, handed, folder = in_process.hand_over("other_length", "mode=freeze", "shapes=varying")
    fast = runpy.run_path(str(folder / "best.py"))["load"]()

    assert handed.accepts == ["tokens: int64[4 to 12, 12] on cpu"] and not cell.unfit
    assert fast(torch.randint(50, (5, 12))).shape == (5, 4)
    with pytest.raises(ValueError, match=r"`tokens` is int64\[8, 40\]"):
        fast(torch.randint(50, (8, 40)))


def test_a_trace_that_trains_follows_eval_and_train(in_process):
    _, handed, folder = in_process.hand_over("eval_after_trace", "task=train", "mode=trace")
    best, case = best_and_case(folder, "eval_after_trace")
    model, x = case["build"](), torch.randn(8, 8)
    fast, optimizer = best["load"](model), torch.optim.SGD(model.parameters(), 0.1)

    fast(x).sum().backward()
    optimizer.step()
    model.eval()
    with pytest.warns(match="goes to the model"):
        torch.testing.assert_close(fast(x), model(x))
    assert not torch.equal(fast.train()(x), model(x)) and not handed.saved
    with pytest.raises(ValueError, match=r"call load\(model\)"):
        best["load"]()


def test_a_step_without_an_optimizer_keeps_its_eval_mode(in_process):
    file = CASES / "predicting_step.py"
    text = file.read_text()
    cell, _, folder = in_process.hand_over(text, "task=custom", "task.function=FILE:step", "mode=eager,trace")
    best, case = best_and_case(folder, "predicting_step")
    x = torch.randn(8, 16)
    fast = best["prepare"](case["build"](), x)

    assert torch.equal(case["step"](fast, x), case["step"](fast, x))
    assert "task.fused" not in dict(variations.worth_trying(cell))


def test_results_in_another_structure_do_not_match_or_win(in_process):
    done = in_process.case("scripted_pair", "mode=eager,script", "batch_size=2")

    assert "the output is a tuple, and the model's is a list" in done.said and "match" not in done.said
    assert obstacle(done.cells["script"]) and not obstacle(done.cells["eager"])


def test_token_ids_are_varied_and_padded(in_process):
    cell = in_process.case("fixed_tokens", "mode=eager,trace").cells["trace"]

    assert cell.status == "wrong" and "tracing froze a value at fixed_tokens.py" in cell.reason


def test_whole_numbers_that_cannot_be_padded_still_get_every_input(in_process):
    text = ASKS_THE_VALUES.format("assert x.min() > 0; x = x.float()")
    done = in_process.net(text + "inputs = lambda size: torch.randint(1, 9, (size, 16))  # def inputs", "mode=trace")

    assert done.cells["trace"].check.inputs == 16, done


@pytest.mark.parametrize(
    ("line", "inputs", "why"),
    [
        ("x = x.clamp(max=99) if x.max() > 100 else x", "torch.randn(size, 16)", "that depends on the inputs"),
        ("n = x[x > 100].shape[0]\n        x = 0 * x if n else x", "torch.randn(size, 16)", "depends on the inputs"),
        ("x = 0 * x if 100.0 in x else x", "torch.randn(size, 16)", "that depends on the inputs"),
        ("9.0 in self.bias\n        x = 0 * x if 9.0 in x else x", "torch.randn(size, 16)", "depends on the inputs"),
        ("x = nn.functional.group_norm(x, 2)", "torch.ones(size, 16)", None),  # torch's own check of a size
        ("x = 2 * x if x.shape[1] > 20 else x", "torch.ones(size, 16)", "the inputs could not be varied"),
        ("x = 2 * x if x.shape[1] > 20 else x", "torch.randn(size, 16)", None),
    ],
)
def test_a_trace_with_a_frozen_value_wins_only_if_a_guard_covers_it(in_process, line, inputs, why):
    done = in_process.net(ASKS_THE_VALUES.format(line) + f"def inputs(size): return {inputs}", "mode=eager,trace")

    cell = done.cells["trace"]
    assert cell.ok and (why in cell.unfit and why in done.said if why else cell.unfit is None), done
    assert bool(obstacle(cell)) == bool(why)


def test_saved_weights_are_loaded_under_inference_mode_too(in_process):
    in_process.as_shipped = True
    text = "build = lambda: nn.Sequential(nn.Linear(16, 4), nn.BatchNorm1d(4))"

    done = in_process.net(text, "mode=trace,script,export", "requires_grad=inference_mode")

    assert [cell.status for cell in done.results.cells] == ["ok"] * 3, done


def test_a_call_that_would_go_to_the_model_is_never_timed(in_process):
    in_process.as_shipped = True
    text = "build = lambda: nn.Linear(4, 2)\ndef inputs(size): return torch.randn(size, int(torch.randint(9, ())), 4)"

    cell = in_process.net(text, "mode=trace").cells["trace"]

    assert cell.status == "unsupported" and "holds only for calls like the example: `input` is" in cell.reason


@pytest.mark.parametrize("task", ["inference", "train"])
def test_conversions_are_on_the_clock(in_process, task):
    slow = """
    import time

    class Slow(torch.Tensor):
        def contiguous(self, **how):
            time.sleep(0.005)
            return super().contiguous(**how).as_subclass(torch.Tensor)

    build = lambda: nn.Conv2d(2, 2, 1)
    def inputs(size): return torch.randn(size, 2, 4, 4).as_subclass(Slow)
    """
    (cell,) = in_process.net(slow, "memory_format=channels_last", f"task={task}").results.cells

    assert cell.step_ms.median >= 5


def test_both_networks_of_a_gan_go_under_the_mode_and_the_precision(in_process):
    file = CASES / "two_networks.py"
    step = "task=custom", f"task.function={file}:step", f"task.optimizer={file}:optimizer"

    done = in_process.case(
        "two_networks", *step, "mode=eager,trace", "precision=float32,bfloat16", "apply_to=[generator,critic]"
    )

    assert list(done.statuses.values()) == ["ok"] * 4, done
    assert [cell.differs for cell in done.results.cells] == [False, True, False, True]
    assert done.cells["trace float32"].check.compared == ["outputs", "gradients", "weight updates"]


def test_a_part_is_captured_where_the_whole_cannot_be(in_process):
    text = """
    class build(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers, self.unused = nn.ModuleList(nn.Linear(16, 16) for _ in range(2)), nn.Linear(2, 2)

        def forward(self, x):
            for layer in self.layers:
                x = layer(x)
            return x if x.sum() > 0 else -x
    """
    parts = "null", "'layers.*'", "model.layers.0", "layers", "layer"

    found = in_process.net(text, "mode=freeze", f"apply_to={','.join(parts)}").results.cells
    eager = in_process.hand_over(text)[0]

    assert [cell.status for cell in found] == ["wrong", "ok", "ok", "unsupported", "failed"]
    assert "'layers.*'" in found[3].reason and "the model has layers, unused" in found[4].reason
    assert eager.facts.largest_parts == ["layers.0", "layers.1"]


def test_a_copy_of_the_fast_model_runs_on_its_own_weights(in_process):
    _, _, folder = in_process.hand_over("eval_after_trace", "mode=trace", "apply_to=0")
    best, case = best_and_case(folder, "eval_after_trace")
    x = torch.randn(8, 8)
    fast = best["load"](case["build"]())
    before, other = fast(x), copy.deepcopy(fast)

    other[0].weight.data.zero_()

    assert torch.equal(fast(x), before) and not torch.equal(other(x), before)


@pytest.mark.parametrize(("lengths", "status"), [(4, "ok"), (5, "unsupported")])
def test_a_part_is_built_for_each_of_a_few_kinds_of_call(in_process, lengths, status):
    in_process.as_shipped = True
    text = f"""
    class build(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Linear(16, 4))

        def forward(self, x):
            return [self[0](x[: 1 + rows]) for rows in range({lengths})]
    """

    assert in_process.net(text, "mode=freeze", "apply_to=0").statuses == {"freeze": status}


@pytest.mark.parametrize(
    ("line", "way", "is_fit"),
    [
        ("held['cache'][:, 0, 0] = x[:, :2]", "mode=eager,trace", True),
        ("held['cache'][:, 0, 0] = x[:, :2]", "mode=eager,onnx", False),
        ("held['cache'][:, 0, 0] = x[:, :2]", "memory_format=contiguous,channels_last", False),
        ("held['side'] = 2 * x", "mode=eager,trace", False),
    ],
)
def test_a_way_that_drops_a_write_to_an_argument_does_not_win(in_process, line, way, is_fit):
    text = ASKS_THE_VALUES.format(line).replace("self, x)", "self, x, held)")
    inputs = "def inputs(size): return torch.randn(size, 16), {'cache': torch.randn(size, 2, 2, 2)}"

    done = in_process.net(text + inputs, way)

    cell = done.results.cells[1]
    assert cell.ok and (cell.unfit is None if is_fit else "writes to its argument args[1]" in cell.unfit), done


def fused_step(model):
    model(torch.randn(8, 16)).square().sum().backward()
    torch.optim.AdamW(model.parameters(), 0.5, fused=True).step()


CHANGES = [
    fused_step,
    lambda model: model.load_state_dict({k: v + 1 for k, v in model.state_dict().items()}, assign=True),
    lambda model: (model.train()(5 + torch.randn(8, 16)), model.eval()),
    lambda model: prune.l1_unstructured(model[0], "weight", 0.5),
    lambda model: torch.nn.utils.vector_to_parameters(torch.randn(76), model.parameters()),
]


def test_a_model_that_was_changed_in_any_usual_way_gets_the_call(in_process):
    folder = in_process.hand_over(
        "def build():\n    return nn.Sequential(nn.Linear(16, 4), nn.BatchNorm1d(4))", "mode=freeze"
    )[2]
    prepare, x = runpy.run_path(str(folder / "best.py"))["prepare"], torch.randn(8, 16)

    for change in CHANGES:
        fast = prepare(model := runpy.run_path(in_process.last_file)["build"](), x)
        change(model)
        with pytest.warns(match="weights or buffers have changed"):
            torch.testing.assert_close(fast(x), model(x))


def test_an_output_that_is_constant_is_the_callers_own(in_process):
    text = ASKS_THE_VALUES.format("pass").replace("forward(x)", "forward(x), 2 * self.bias")
    fast, x = (
        runpy.run_path(str(in_process.hand_over(text, "mode=freeze")[2] / "best.py"))["load"](),
        torch.randn(8, 16),
    )

    found = [fast(x)[1].div_(10).clone() for _ in range(5)]

    assert all(torch.equal(found[0], later) for later in found)


def test_a_part_that_cannot_be_built_for_a_call_runs_as_it_is(in_process):
    folder = in_process.hand_over("eval_after_trace", "mode=freeze", "apply_to=0")[2]
    best, case = best_and_case(folder, "eval_after_trace")
    fast, x = best["load"](model := case["build"]()), torch.randn(8, 8)
    fast(x)

    with pytest.warns(match="cannot be built for this call"):
        model(x).sum().backward()

    assert model[0].weight.grad.any()
