"""Sources of models, built in this process."""

import argparse
import math
import os

import numpy
import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from runner.records.errors import UserError
from runner.worker.explain.layers import time_layers
from runner.worker.models import checkpoints, saved, torchvision
from runner.worker.tasks.build import build_reference
from runner.worker.tasks.task import ignore_phase
from runner.worker.timing.clock import Clock
from runner.worker.user_code.references import find
from runner.workloads.task.worker.steps import TaskSteps
from tests.support.project import CASES
from tests.support.records import setup_of

CPU = torch.device("cpu")


def stepped(*arguments):
    task = build_reference(setup_of(*arguments), CPU)
    with task.running():
        task.step(task.batches[0], ignore_phase)
    return task


@pytest.mark.parametrize(
    ("name", "task", "shape"),
    [
        ("inception_v3", "train", (2, 3, 299, 299)),
        ("efficientnet_b1", "inference", (2, 3, 240, 240)),
        ("shufflenet_v2_x0_5", "inference", (2, 3, 224, 224)),
    ],
)
def test_torchvision_models_run_at_their_own_size(name, task, shape):
    built = stepped("model=torchvision", f"model.name={name}", f"task={task}", "batch_size=2")
    assert built.batches[0].args[0].shape == shape
    assert built.result.isfinite().all()


def test_a_fresh_vit_does_not_output_zeros():
    assert stepped("model=vit_b_16").result.abs().max() > 0


def test_an_unknown_torchvision_name_gets_the_nearest():
    with pytest.raises(UserError, match="Did you mean resnet50"):
        torchvision.validate("resnet5O", None)


class OperationCounter(TorchDispatchMode):
    """A clock on which every operation takes a millisecond."""

    now_ns = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.now_ns += 10**6
        return func(*args, **(kwargs or {}))


def layers_by_operations(*arguments):
    task = stepped(*arguments, "task=train")
    with TaskSteps(task).running() as steps, OperationCounter() as counter:
        found = time_layers(steps, Clock(lambda: counter.now_ns))
    return found.unattributed, {layer.module: layer for layer in found.layers}


def test_resnet18s_backward_is_attributed_to_its_modules():
    unattributed, layers = layers_by_operations("model=resnet18", "model.input_shape=3x64x64")
    assert unattributed["backward"] < 0.1
    assert all(layers[name].backward_ms > 0 for name in ("conv1", "layer1.0.relu", "fc"))
    assert (layers["layer1.0"].forward_ms, layers["layer1.0"].backward_ms) == (1, 0)  # the residual addition


def test_a_slow_backward_is_charged_to_its_own_module():
    case = CASES / "slow_backward.py"
    _, layers = layers_by_operations("model=custom", f"model.factory={case}:build", f"model.inputs={case}:inputs")
    assert (layers["2"].forward_ms, layers.pop("2").backward_ms) == (1, 2001)
    assert max(layer.backward_ms for layer in layers.values()) < 50


def net():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


class Trap:
    def __reduce__(self):
        return math.sqrt, (-1,)  # it raises if it is run


@pytest.mark.parametrize(
    "wrap",
    [
        dict,
        lambda state: prefixed(state, "module."),
        lambda state: prefixed(state, "module._orig_mod."),
        lambda state: {"epoch": 3, "args": argparse.Namespace(lr=1), "ema": net().state_dict(), "model": state},
        lambda state: {"state_dict": prefixed(state, "model.") | {"loss.weight": torch.ones(1)}},
        lambda state: {"model": state, "best": numpy.float64(0.9), "config": OmegaConf.create({"a": {"b": [1]}})},
        lambda state: {"model": state, "trap": Trap()},
        "safetensors",
    ],
)
def test_checkpoints_as_trainers_save_them(tmp_path, wrap):
    trained, model = net(), net()
    file = tmp_path / ("w.safetensors" if wrap == "safetensors" else "w.pt")
    save_file(trained.state_dict(), file) if wrap == "safetensors" else torch.save(wrap(trained.state_dict()), file)
    checkpoints.load_into(model, str(file))
    torch.testing.assert_close(model.state_dict(), trained.state_dict())


@pytest.mark.parametrize(
    ("content", "message"),
    [(net(), r"holds torch\.nn\.modules.* could run code"), (nn.Linear(4, 4).state_dict(), "do not fit")],
)
def test_a_checkpoint_that_cannot_be_used_says_why(tmp_path, content, message):
    torch.save(content, tmp_path / "w.pt")
    with pytest.raises(UserError, match=message):
        checkpoints.load_into(net(), str(tmp_path / "w.pt"))
    with pytest.raises(UserError, match=r"model\.checkpoint"):
        saved.validate(str(tmp_path / "w.pt"), None, None)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_saved_programs(project, in_process):
    model, rows = net().eval(), torch.randn(2, 4)
    torch.jit.save(torch.jit.script(model), project.path / "scripted.pt")
    torch.export.save(
        torch.export.export(model, (rows,), dynamic_shapes=({0: torch.export.Dim.AUTO},)), project.path / "free.pt2"
    )
    torch.export.save(torch.export.export(model, (rows,)), project.path / "fixed.pt2")
    scripted = stepped("model=saved", f"model.path={project.path}/scripted.pt", "model.input_shape=[4]", "batch_size=5")
    torch.testing.assert_close(scripted.result, model(scripted.batches[0].args[0]))
    paths = f"model.path={project.path}/free.pt2,{project.path}/fixed.pt2"
    free, fixed = in_process.sweep("model=saved", paths, "batch_size=5").cells.values()
    assert (free.facts.rows, fixed.facts.rows, fixed.samples_per_s) == (5, 2, None)


@pytest.mark.extended
def test_a_detection_model_runs_in_eager_and_script(project):
    done = project.sweep("model=torchvision", "model.name=ssdlite320_mobilenet_v3_large", "mode=eager,script")
    assert done.statuses == {"eager": "ok", "script": "ok"}, done.out


def test_the_custom_contract(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/blocks.py", "from torch.nn import Linear as Block")
    project.write(
        "pkg/net.py",
        """
        import argparse, dataclasses, random, torch
        from .blocks import Block
        argparse.ArgumentParser().parse_args()
        print("chatter")

        @dataclasses.dataclass
        class Output:
            loss: torch.Tensor
            scores: torch.Tensor

        class Net(torch.nn.Module):
            def __init__(self, width, activation):
                super().__init__()
                self.layer, self.activation = Block(4, width), activation
                self.layer.bias.data += random.SystemRandom().random()  # which no seed fixes

            def forward(self, x, repeats):
                scores = self.activation(self.layer(x)) * repeats
                return Output(scores.sum(), scores)

        def inputs(batch_size):
            return {"x": torch.randn(batch_size, 4), "repeats": 2}
        """,
    )
    project.write(
        "conf/model/mine.yaml",
        "_target_: pkg.net.Net\nwidth: 3\nactivation: {_target_: torch.nn.Tanh}\ninputs: pkg/net.py:inputs",
    )
    done = project.sweep("--config-dir", "conf", "model=mine", "model.width=3,5", "mode=trace,export", "task=train")
    assert list(done.statuses.values()) == ["ok"] * 4, done.out
    assert [cell["axes"]["model.width"] for cell in done.cells.values()] == [3, 3, 5, 5]
    assert "chatter" not in done.said
    assert {"pkg/net.py", "pkg/blocks.py"} <= done.results["sources"]["files"].keys()


def test_another_interpreter_takes_turns_with_this_one(project):
    other = os.environ.get("OTHER_PYTHON") or pytest.skip("OTHER_PYTHON names no second environment")
    ours, theirs = project.sweep("model=simple_net", "mode=trace", f"python=current,{other}").cells.values()
    assert theirs["took_turns"], theirs["reason"]
    assert ours["environment"]["torch"] != theirs["environment"]["torch"]
    assert theirs["environment"]["torchvision"] is None


def test_a_target_may_be_a_classmethod():
    assert find("torch.nn.Embedding:from_pretrained") == nn.Embedding.from_pretrained


def test_batch_norm_on_one_row_says_what_to_type(in_process):
    cell = in_process.net("build = lambda: nn.BatchNorm1d(16)", "task=train", "batch_size=1").cells["eager"]
    assert (cell.status, cell.reason.endswith("add batch_size=2")) == ("failed", True)


def test_of_two_state_dicts_that_fit_the_other_is_named_and_can_be_chosen(tmp_path):
    raw, average, model = (torch.nn.Linear(2, 2) for _ in range(3))
    torch.save({"ema": average.state_dict(), "model": raw.state_dict()}, file := str(tmp_path / "last.pt"))

    (note,) = checkpoints.load_into(model, file)
    assert torch.equal(model.weight, raw.weight) and "model.checkpoint=last.pt:ema takes that" in note
    assert not checkpoints.load_into(model, file, "ema") and torch.equal(model.weight, average.weight)
    with pytest.raises(UserError, match=r"no state dict under `emma`\. Did you mean ema"):
        checkpoints.load_into(model, file, "emma")
