"""The user's own training step, optimizer, functions and methods."""

import pytest
import torch

from runner.records.errors import UserError
from runner.worker.tasks.build import build_reference
from tests.support.records import setup_of

pytestmark = pytest.mark.filterwarnings("ignore")

NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 4))

    def forward(self, x):
        return self.layers(x)

    def encode(self, x):
        return self.layers[0](x).relu()

    def training_step(self, batch, index):
        return self(batch).square().mean()

build = Net

def groups(model, lr, fused=False):
    matrices = [p for p in model.parameters() if p.dim() > 1]
    others = [p for p in model.parameters() if p.dim() < 2]
    return torch.optim.AdamW([{"params": matrices}, {"params": others, "weight_decay": 0}], lr=lr, fused=fused)

def rprop(model):
    return torch.optim.Rprop(model.parameters())

def step(model, batch, optimizer, mark):
    loss = model.training_step(batch, 0)
    mark("forward")
    loss.backward()
    mark("backward")
    optimizer.step()
    optimizer.zero_grad()
    return loss

def bypassing(model, batch):
    return model.layers(batch)

def misspelt(model, bach):
    pass

def inputs(batch_size, width=16):
    return torch.randn(batch_size, width)
"""

MODES = """
class Scaled(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient * 1.05)

def bad_backward(model, example):
    return lambda x: Scaled.apply(model(x))

def counting(model, example):
    def call(x):
        calls.append(1)
        return model(x)
    return call

calls = []
"""

GELUS = """
def exact(x):
    return nn.functional.gelu(x)

def spelled(x):
    return 0.5 * x * (1 + torch.erf(x / 2**0.5))

def sigmoid(x):
    return x * torch.sigmoid(1.702 * x)

def wrong_gradient(x):
    return x * (0.5 * (1 + torch.erf(x / 2**0.5))).detach()
"""


def task_of(in_process, *overrides):
    file = in_process.file(NET)
    model = "model=custom", f"model.factory={file}:build", f"model.inputs={file}:inputs", "batch_size=8"
    return build_reference(setup_of(*model, *(o.replace("FILE", str(file)) for o in overrides)), torch.device("cpu"))


def weights(task):
    return torch.cat([parameter.detach().flatten() for parameter in task.model.parameters()])


def test_the_users_optimizer_is_compared_with_its_fused_form(in_process):
    done = in_process.net(
        NET, "task=train", "task.optimizer=FILE:groups", "task.fused=false,true", "task.clip=1", "task.accumulate=2"
    )

    fused = done.cells["fused=true"]
    assert fused.speedup and fused.deviation.same, done
    assert list(fused.phases_ms) == ["zero_grad", "forward", "loss", "backward", "clip", "optimizer"]
    assert fused.facts.rows == 16


def test_accumulating_and_clipping_give_the_update_of_a_plain_loop(in_process):
    task = task_of(in_process, "task=train", "task.lr=0.5", "task.clip=0.01", "task.accumulate=3")
    before = weights(task)

    task.next_step()[1]()

    assert (weights(task) - before).norm().item() == pytest.approx(0.5 * 0.01, rel=1e-3)
    assert task.model.layers[1].num_batches_tracked == 3


@pytest.mark.parametrize("optimizer", ["FILE:rprop", "FILE:groups", "adam"])
def test_after_a_restore_any_optimizer_makes_the_same_updates_again(in_process, optimizer):
    task = task_of(in_process, "task=train", f"task.optimizer={optimizer}")
    task.next_step()[1]()
    task.settle()
    updates = []

    for _ in range(2):
        task.restore()
        before = weights(task)
        for _ in range(4):
            task.next_step()[1]()
        updates.append(weights(task) - before)

    assert updates[0].any() and torch.equal(*updates)


def test_float16_trains_with_a_scaler_that_skips_no_timed_update(in_process):
    task = task_of(in_process, "task=train", "precision=float16")
    task.optimizers.scaler.scale(torch.ones(1))
    task.optimizers.scaler.update(2.0**30)
    task.settle()
    task.restore()
    before = weights(task)

    task.next_step()[1]()

    assert task.optimizers.scaler.get_scale() > 1 and not torch.equal(weights(task), before)


def test_a_mode_applies_to_the_model_inside_the_users_step_and_is_checked_there(in_process):
    in_process.add_modes(MODES, "bad_backward")

    done = in_process.net(NET, "task=custom", "task.function=FILE:step", "mode=eager,trace,script,bad_backward")

    assert done.statuses == {"eager": "ok", "trace": "ok", "script": "ok", "bad_backward": "wrong"}, done
    assert "gradients" in done.cells["bad_backward"].reason
    assert list(done.cells["trace"].phase_speedups) == ["forward", "backward", "rest"]


def test_a_step_that_goes_round_the_mode_is_not_timed_under_its_name(in_process):
    done = in_process.net(NET, "task=custom", "task.function=FILE:bypassing", "mode=eager,trace")

    assert done.statuses == {"eager": "ok", "trace": "unsupported"}
    assert "never calls the model's forward" in done.said


def test_mistakes_in_a_step_name_their_cause(in_process):
    assert "takes `bach`" in in_process.net(NET, "task=custom", "task.function=FILE:misspelt").said
    assert "Did you mean encode?" in in_process.net(NET, "model.method=encod").said
    with pytest.raises(UserError, match=r"add task\.function="):
        setup_of("task=custom")


def test_a_method_is_timed_in_place_of_forward(in_process):
    task = task_of(in_process, "model.method=encode")
    assert task.forward(task.example()).shape == (8, 8)

    done = in_process.net(NET, "model.method=encode", "mode=eager,trace,script,export")

    assert set(done.statuses.values()) == {"ok"}, done


def test_inputs_take_swept_arguments(in_process):
    done = in_process.net(NET, "+model.input_kwargs.width=16,17")

    assert done.statuses == {"width=16": "ok", "width=17": "failed"}


def test_functions_are_compared_in_one_group_forward_and_backward(in_process):
    file = in_process.file(GELUS)
    functions = ",".join(f"{file}:{name}" for name in ("exact", "spelled", "sigmoid", "wrong_gradient"))

    done = in_process.sweep(
        "model=function", f"model.function={functions}", "model.input_shape=[64]", "task=inference,train"
    )

    differing = [(cell.setup.task.name, cell.way.split(":")[-1]) for cell in done.results.cells if cell.differs]
    assert sorted(differing) == [("inference", "sigmoid"), ("train", "sigmoid"), ("train", "wrong_gradient")], done
    assert list(done.results.cells[-1].phases_ms) == ["zero_grad", "forward", "backward"]


def test_a_function_goes_through_every_mode_that_needs_no_compiler(in_process):
    file = in_process.file(GELUS)

    done = in_process.sweep(
        *("model=function", f"model.function={file}:spelled", "model.input_shape=[64]", "task=train"),
        *("mode=eager,trace,script,export,compile", "mode.backend=aot_eager"),
    )

    assert set(done.statuses.values()) == {"ok"}, done
