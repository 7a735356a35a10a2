import copy
from dataclasses import replace

import pytest
import timm
import torch
import torchvision
import transformers
from torch import nn

from runner.analysis.explanation.memory import by_kind, notable_change
from runner.records.explanation import Held
from runner.records.results import Speedup
from runner.records.samples import Facts, ReplicateSamples
from runner.render.sweep.memory import trade_offs
from runner.ways.settings.checkpointing import Checkpointing, repeated_blocks
from runner.worker.explain.holdings import held_at_peak
from runner.worker.tasks.build import build_task
from runner.workloads.task.worker.steps import TaskSteps
from tests.support.records import bare_cells, planned

MB = 2**20
STACK = """
def build():
    return nn.Sequential(*(nn.Sequential(nn.Linear(256, 256, bias=False), nn.Tanh()) for _ in range(8)))
"""
WEIGHTS = 8 * 256 * 256 * 4 / MB


def held(in_process, *settings):
    overrides = "model=custom", f"model.factory={in_process.file(STACK)}:build", "model.input_shape=[256]"
    task = build_task(planned(*overrides, *settings).cells[0].setup, torch.device("cpu"))
    task.adopt(task.written)
    with TaskSteps(task).running() as steps:
        return held_at_peak(steps)


def test_with_few_rows_the_peak_is_in_the_optimizer(in_process):
    found = held(in_process, "task=train", "task.optimizer=adam", "batch_size=2")
    expected = {"weights": WEIGHTS, "gradients": WEIGHTS, "optimizer": 2 * WEIGHTS, "activations": 0}
    assert found.kinds_mb == pytest.approx(expected, abs=0.01) and found.phase == "the optimizer"


def test_with_many_rows_it_is_the_activations_and_the_modules_that_made_them_are_named(in_process):
    found = held(in_process, "task=train", "batch_size=1024")  # each activation has 1 MB
    assert found.kinds_mb["activations"] == pytest.approx(1 + 8, rel=0.01) and found.phase == "backward"
    assert found.modules_mb == {f"{block}.1": 1 for block in range(8)}


def test_in_inference_only_a_layers_input_and_output_are_alive(in_process):
    found = held(in_process, "batch_size=1024")
    assert found.kinds_mb == {"weights": WEIGHTS, "gradients": 0, "optimizer": 0, "activations": 1 + 3}


def tiny_hf(kind, config):
    return kind(config(num_hidden_layers=2, hidden_size=8, num_attention_heads=2, intermediate_size=8, vocab_size=9))


@pytest.mark.parametrize(
    ("build", "first", "count"),
    [
        (torchvision.models.resnet18, "layer1.0", 8),
        (torchvision.models.mobilenet_v3_small, "features.0", 13),
        (torchvision.models.densenet121, "features.denseblock1.denselayer1", 58 + 3),
        (lambda: timm.create_model("convnext_atto"), "stages.0.blocks.0", 12 + 3),
        (lambda: tiny_hf(transformers.BertModel, transformers.BertConfig), "encoder.layer.0", 2),
        (lambda: transformers.T5Model(transformers.T5Config(num_layers=2)), "encoder.block.0", 4),
    ],
)
def test_the_blocks_are_those_that_a_person_would_name(build, first, count):
    with torch.device("meta"):
        names = repeated_blocks(build())
    assert (names[0], len(names)) == (first, count), names


class Stateful(nn.Module):
    """Its second run would see other buffers, a longer list and other random numbers."""

    def __init__(self):
        super().__init__()
        self.linear = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
        self.norm, self.dropout = nn.BatchNorm1d(4), nn.Dropout(0.5)

    def forward(self, features):
        features.append(self.dropout(self.norm(self.linear(sum(features)))).tanh())
        return features


def test_gradients_and_buffers_are_exactly_those_without_it_also_in_a_copy():
    plain = nn.Sequential(Stateful(), Stateful(), Stateful())
    checkpointed = copy.deepcopy(plain)
    for _ in range(2):
        Checkpointing().on_model(checkpointed)
    models, calls = (plain, checkpointed, copy.deepcopy(checkpointed)), []
    for model in models:
        model[0].norm.register_forward_pre_hook(lambda *_, model=model: calls.append(model))
        torch.manual_seed(0)
        for _ in range(2):
            model([torch.randn(5, 4)])[-1].sum().backward()
    assert [calls.count(model) for model in models] == [2, 4, 4]
    for model in models[1:]:
        torch.testing.assert_close(model.state_dict(), plain.state_dict(), atol=0, rtol=0)
        gradients = [[weight.grad for weight in one.parameters()] for one in (model, plain)]
        torch.testing.assert_close(*gradients, atol=0, rtol=0)


def test_a_cell_with_checkpointing_is_checked_and_keeps_fewer_activations(in_process):
    deep = STACK.replace("nn.Tanh()", "nn.BatchNorm1d(256), nn.Tanh(), nn.Tanh()").replace("256", "16")
    done = in_process.net(
        deep, "task=train", "batch_size=512", "checkpointing=none,blocks", "mode=eager,trace", "explain=true"
    )
    plain, cell = done.cells["checkpointing=none eager"], done.cells["checkpointing=blocks eager"]
    assert cell.check.compared[:3] == ["outputs", "gradients", "buffers"] and cell.check.largest_error == 0
    assert cell.memory_mb["activations"] < 0.7 * plain.memory_mb["activations"]
    assert "backward computes 8 blocks again: 0, 1 and 6 more" in done.said
    assert "mode=trace would drop checkpointing" in done.cells["checkpointing=blocks trace"].reason


@pytest.mark.parametrize(
    ("model", "settings", "reason"),
    [
        ("nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16))", ["task=train"], "no submodule with several layers"),
        ("nn.Sequential(*(nn.Sequential(nn.Linear(16, 16)) for _ in 'ab'))", [], "without a backward pass"),
    ],
)
def test_where_checkpointing_would_do_nothing_the_cell_is_skipped(in_process, model, settings, reason):
    (cell,) = in_process.net(f"def build():\n    return {model}\n", "checkpointing=blocks", *settings).cells.values()
    assert cell.status == "skipped" and reason in cell.reason


def test_a_saving_is_told_with_its_price_if_all_replicates_show_it():
    def replicates(*peaks):
        return [ReplicateSamples(0, 0, 0, 0, [], 0, [], peak_memory_mb=peak) for peak in peaks]

    change = notable_change(340, 400, replicates(335, 345), replicates(395, 405))
    assert change == pytest.approx(-0.15)
    assert notable_change(340, 400, replicates(335, 340, 399), replicates(395, 405)) is None
    assert notable_change(8, 16, replicates(8, 8), replicates(16, 16)) is None
    baseline, cell = (replace(one, facts=Facts(1)) for one in bare_cells("ab"))
    cell = replace(cell, peak_memory_mb=340, memory_change=change, speedup=Speedup("a", 0.77, 0.7, 0.8, "slower"))
    said = trade_offs([cell], replace(baseline, peak_memory_mb=400))
    assert said == ["b takes 15% less memory for 23% less speed (340 MB against 400)."]


BLOCKS = """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)
        self.register_buffer("scale", torch.ones(1), persistent=False)

    def run(self, x):
        self.scale.mul_(1.1)
        return self.linear({first}).tanh() * self.scale.clone()

    forward = run

class build(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = nn.Linear(16, 16), nn.ModuleList([Block(), Block()])

    def forward(self, x):
        return self.blocks[1]{call}(self.blocks[0]{call}(self.stem(x)))
"""


@pytest.mark.parametrize(
    ("first", "call", "status", "reason"),
    [
        ("x", "", "ok", "None"),
        ("x", ".run", "skipped", "never calls blocks.0.forward"),
        ("x.relu_()", "", "unsupported", "Block writes to its input"),
    ],
)
def test_blocks_are_recomputed_rightly_or_not_at_all(in_process, first, call, status, reason):
    (cell,) = in_process.net(BLOCKS.format(first=first, call=call), "task=train", "checkpointing=blocks").cells.values()
    assert cell.status == status and reason in str(cell.reason)


def test_the_kinds_are_those_of_all_processes_that_are_in_the_peak():
    cell = replace(bare_cells("a")[0], peak_memory_mb=30, axes={"device": "cpu"})
    cell = replace(cell, setup=cell.setup.changed(instances=2))
    assert by_kind(Held({"weights": 8}, "forward"), cell) == {"weights": 16, "other": 14}


def test_micro_batches_with_dropout_are_not_said_to_differ(in_process):
    in_process.as_shipped = True

    split = "batch_size=8,4", "task.accumulate=1,2", "versus=[batch_size,task.accumulate]"
    done = in_process.case("dropout", "task=train", *split)

    assert done.results.cells[-1].deviation.same and "weight updates" in done.results.cells[-1].deviation.compared
