"""`explain`, `layers` and `profile` on scripts, and the ordinary settings on their models."""

import json
import shutil

import pytest

from tests.support.project import CASES

ONE_SET = "measure.max_sets=1"
SLOW_PARTS = """
import sys, time, torch
from torch import nn

class Photos(torch.utils.data.Dataset):
    def __len__(self):
        return 12
    def __getitem__(self, index):
        return augment(torch.ones(8)), index % 2

def augment(photo):
    time.sleep(0.002)
    return photo

def log(loss):
    time.sleep(0.004)

class Slow(nn.Linear):
    def forward(self, rows):
        time.sleep(0.003 if self.training else 0.03)
        return super().forward(rows)

model = nn.Sequential(nn.Linear(8, 16, bias=False), Slow(16, 2, bias=False))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = torch.utils.data.DataLoader(Photos(), 4, num_workers=int(sys.argv[1]))
while True:
    for photos, labels in loader:
        loss = nn.functional.cross_entropy(model.train()(photos), labels)
        loss.backward()
        optimizer.step()
        log(loss)
    with torch.no_grad():
        model.eval()(torch.ones(64, 8))
"""


def slowest_function(cell, phase):
    (profile,) = (one for one in cell["functions"] if one["phase"] == phase)
    return profile["functions"][0]["name"], profile["functions"][0]["calls"], profile["in_workers"]


def test_explain_names_the_modules_and_the_loaders_functions_and_leaves_validation_out(scripts):
    scripts.project.write("train.py", SLOW_PARTS)

    done = scripts.sweep(f"explain=true profile=true {ONE_SET}", "train.py 0")

    cell = done.cells["eager"]
    slowest = max(cell["layers"], key=lambda layer: layer["forward_ms"])
    assert slowest["module"] == "1" and 3 <= slowest["forward_ms"] < 30, done.said
    assert slowest_function(cell, "data") == ("augment", 4, False) and slowest_function(cell, "rest")[0] == "log"
    assert "augment (train.py:10)" in done.said and "ms of that. Its slowest module is 1 (Slow)" in done.said
    forward_flops = 2 * 4 * (8 * 16 + 16 * 2)
    assert cell["work"]["flops"] == 3 * forward_flops - 2 * 4 * 8 * 16  # the inputs need no gradient
    (trace,) = (done.folder / "traces").iterdir()
    assert "aten::linear" in {event.get("name") for event in json.loads(trace.read_text())["traceEvents"]}


@pytest.mark.extended
def test_a_loaders_workers_are_profiled_where_they_run(scripts):
    scripts.project.write("train.py", SLOW_PARTS)

    done = scripts.sweep(f"explain=true {ONE_SET}", "train.py 1")

    assert slowest_function(done.cells["eager"], "data") == ("augment", 4, True), done.said


def test_the_layers_of_several_models_are_told_apart(scripts):
    done = scripts.sweep(f"layers=true task.which_optimizer=2 {ONE_SET}", "adversarial.py")

    assert {layer["module"] for layer in done.cells["eager"]["layers"]} == {"Critic", "Forger"}, done.said


DISTILLING = """
import torch
from torch import nn

class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Sequential(nn.Linear(8, 4)), nn.Sequential(nn.Linear(4, 8))
    def loss(self, rows, wanted):
        return (self.decoder(self.encoder(rows)) - wanted).square().mean()

class Teacher(nn.Linear):
    pass

student, teacher = Student(), Teacher(8, 8).requires_grad_(False)
student.decoder = torch.jit.trace(student.decoder, torch.ones(1, 4))
optimizer = torch.optim.SGD(student.parameters(), 0.01)
while True:
    rows = torch.randn(4, 8)
    student.loss(rows, teacher(rows)).backward()
    optimizer.step()
"""


def test_an_owner_that_is_never_called_names_its_modules_and_a_teacher_is_there_too(scripts):
    scripts.project.write("train.py", DISTILLING)

    done = scripts.sweep(f"layers=true {ONE_SET}", "train.py")

    found = {layer["module"]: layer["is_elsewhere"] for layer in done.cells["eager"]["layers"]}
    assert found == {"encoder": False, "encoder.0": False, "decoder": False, "Teacher": True}
    assert "The others, such as Teacher, took" in done.said


SERVING = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU())
with torch.inference_mode():
    while True:
        model(torch.randn(2, 4))
"""


def test_a_script_that_only_predicts_has_layers_too(scripts):
    scripts.project.write("serve.py", SERVING)

    done = scripts.sweep(f"layers=true {ONE_SET}", "serve.py")

    assert {"0", "1"} <= {layer["module"] for layer in done.cells["eager"]["layers"]}, done.said


FRAGILE = """
import torch, fragile_layer
model = fragile_layer.build()
optimizer = torch.optim.SGD(model.parameters(), 1e-3)
while True:
    optimizer.zero_grad()
    model(torch.randn(8, 32)).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.extended
def test_the_layer_that_loses_accuracy_is_named_and_keep_float_cures_it(scripts):
    shutil.copy(CASES / "fragile_layer.py", scripts.project.path)
    scripts.project.write("train.py", FRAGILE)
    lossy = f"precision=float32,bfloat16 {ONE_SET}"

    broken = scripts.sweep(f"{lossy} explain=true", "train.py").cells["bfloat16"]
    cured = scripts.sweep(f"{lossy} keep_float=[blocks.1.first]", "train.py").cells["bfloat16"]

    assert broken["layer_errors"][0]["module"] == "blocks.1.first"
    assert 0 < cured["deviation"]["error"] < broken["deviation"]["error"] / 5


BLOCKS = """
import sys, torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 4, 3, padding=1)
    def forward(self, images):
        rows = self.conv(images).flatten(2)[:, None]
        return nn.functional.scaled_dot_product_attention(rows, rows, rows).reshape(images.shape)

class Net(nn.Sequential):
    def to(self, device=None):  # as the wrappers of some libraries are
        return super().to(device)
    def forward(self, images):
        if sys.argv[1:]:
            return checkpoint(super().forward, images, use_reentrant=False)
        return super().forward(images)

model = Net(Block(), Block())
optimizer = torch.optim.SGD(model.parameters(), 0.01)
while True:
    optimizer.zero_grad()
    model(torch.randn(2, 4, 4, 4)).square().mean().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("axes", "command"),
    [
        ("checkpointing=none,blocks attention=auto,math", "train.py"),
        ("memory_format=contiguous,channels_last", "train.py"),
        ("precision=float32,bfloat16", "train.py --own-checkpointing"),
    ],
)
def test_the_ordinary_settings_reach_its_model(scripts, axes, command):
    scripts.project.write("train.py", BLOCKS)

    done = scripts.sweep(f"{axes} {ONE_SET}", command)

    _, *others = done.cells.values()
    assert set(done.statuses.values()) == {"ok"}, done.said
    assert all(cell["deviation"]["same"] != ("bfloat16" in cell["name"]) for cell in others)


def test_a_compiler_that_compiles_nothing_is_not_timed_under_its_name_and_fails_a_gate(scripts):
    scripts.project.write("serve.py", f"import torch\ntorch.compiler.set_stance('force_eager'){SERVING}")

    done = scripts.sweep(f"mode=eager,compile mode.backend=eager gate=true {ONE_SET}", "serve.py")

    assert (done.statuses["compile"], done.status) == ("unsupported", 3), done.said
