import subprocess
import sys

import pytest

from tests.support import forks

NOTEBOOK = '''
import linecache

cell = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 4)

    def forward(self, x):
        return self.layer(x) if x.sum() > 0 else -self.layer(x)
"""
# As IPython does it: the cell's text is in no file.
linecache.cache["<cell-1>"] = (len(cell), None, cell.splitlines(True), "<cell-1>")
exec(compile(cell, "<cell-1>", "exec"))

import runner

model = Net()
before = model.layer.weight.clone()
brief = {"measure": "quick", "measure__max_sets": 2, "measure__budget_s": 0.01, "tracking": "none"}
sweep = runner.sweep(model, torch.randn(8, 16), mode=["eager", "script", "trace"], task="train", **brief)
assert [cell.status for cell in sweep.cells] == ["ok", "ok", "wrong"], sweep
assert "Net · train · batch 8" in repr(sweep)
assert "srcdoc" in sweep._repr_html_()
assert sweep.to_dataframe()["speedup.value"].notna().tolist() == [False, True, False]
assert (sweep.folder / "source/model.pickle").samefile(sweep.cells[0].setup.model.options["path"])
assert torch.equal(model.layer.weight, before) and model.layer.weight.grad is None
try:
    runner.sweep(model, torch.randn(8, 16), mode="tarce")
except runner.UserError as error:
    print(error)
'''


def test_a_class_defined_in_a_notebook_goes_through_the_engine(project):
    ran = subprocess.run([sys.executable, "-c", NOTEBOOK], cwd=project.path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "Did you mean trace?" in ran.stdout


APPLICATION = """
import os, signal, threading, time, hydra, torch, runner
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from tests.support import forks

forks.take_over_popen()

def interrupt_after_a_set():
    while not os.path.exists("second/samples"):
        time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGINT)

@hydra.main(config_path="conf", config_name="app", version_base="1.3")
def main(config):
    def state():
        return dict(os.environ), HydraConfig.get().job.name, str(ConfigStore.instance().repo), hydra.compose("app")

    arguments = torch.nn.Linear(4, 4), torch.randn(2, 4)
    before = state()
    assert runner.sweep(*arguments, measure="quick", measure__max_sets=2, tracking="none").cells[0].ok
    assert state() == before
    threading.Thread(target=interrupt_after_a_set).start()
    try:
        effort = {"measure__min_sets": 500, "measure__templates": 1}
        runner.sweep(*arguments, label=["a", "b"], **effort, tracking="none", hydra__sweep__dir="second")
    except KeyboardInterrupt as interrupt:
        print(interrupt)

main()
"""


def test_it_is_a_good_guest_in_a_hydra_application_and_on_ctrl_c(project):
    project.write("conf/app.yaml", "size: 4")
    script = project.write("app.py", APPLICATION)
    ran = forks.run_with_torch(script, cwd=project.path)
    assert (ran.returncode, "-m runner resume second" in ran.stdout) == (0, True), ran.stderr


FUNCTIONS = """
import os, psutil, torch, runner
from torch.utils.data import DataLoader, TensorDataset
from runner.engine import standby

def fused(x):
    return torch.nn.functional.silu(x)

def unfused(x):
    return x * x.sigmoid()

def step(model, batch, targets, optimizer):
    loss = (model(batch) - targets).square().mean()
    loss.backward()
    optimizer.step()
    return loss

def children():
    return {child.pid for child in psutil.Process().children()}

brief = {"measure": "quick", "measure__max_sets": 2, "measure__budget_s": 0.01, "tracking": "none"}
first = runner.sweep({"fused": fused, "unfused": unfused, "relu": torch.relu}, torch.randn(8, 16), **brief)
assert [(cell.name, cell.differs) for cell in first.cells] == [("fused", False), ("unfused", False), ("relu", True)]
idle = children()

loader = DataLoader(TensorDataset(torch.randn(64, 4), torch.randn(64, 2)), 8)
adam = lambda model: torch.optim.Adam(model.parameters())
second = runner.sweep(torch.nn.Linear(4, 2), data=loader, step=step, optimizer=adam, mode=["eager", "trace"], **brief)
assert all(cell.ok and cell.facts.rows == 8 and "data" in cell.phases_ms for cell in second.cells), second
assert children() == idle

found = runner.best(unfused, torch.randn(8, 16), mode=["eager", "script"], requires_grad="no_grad", **brief)
assert found.winner.ok and (found.folder / "best.py").exists() and found.winner.name in repr(found), found

os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
standby.IDLE_S = 0
assert runner.sweep(fused, torch.ones(2), **brief).cells[0].environment["variables"]["OMP_WAIT_POLICY"] == "PASSIVE"
while children():
    pass
"""


@pytest.mark.extended
def test_functions_steps_and_loaders_are_measured_by_templates_that_stay_while_nothing_changes(project):
    script = project.write("functions.py", FUNCTIONS)

    ran = subprocess.run([sys.executable, script], cwd=project.path, capture_output=True, text=True, timeout=200)

    assert ran.returncode == 0, ran.stderr


HELPER = """
import threading, time, torch

MS, LOCK = 1, threading.Lock()

def wait():
    with LOCK:
        time.sleep(MS / 1000)

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 16

    def __getitem__(self, index):
        return torch.full((4,), float(MS))
"""
IN_MEMORY = """
import concurrent.futures, os, sys, torch, runner
import helper, late
from helper import wait

class Net(torch.nn.Module):
    def forward(self, x):
        import late
        assert late.SET and helper.MS == 30 and x.max() > 0
        return torch.nn.functional.gelu(x)

class Checked(helper.Rows):
    def __getitem__(self, index):
        assert helper.MS == 30
        return super().__getitem__(index)

helper.MS, late.SET, gelu = 30, True, torch.nn.functional.gelu
torch.nn.functional.gelu = lambda x: wait() or gelu(x)
brief = {"measure": "quick", "measure__max_sets": 1, "measure__warmup_s": 0.01, "tracking": "none"}
with concurrent.futures.ThreadPoolExecutor() as threads:
    sweep = lambda name: runner.sweep({name: Net()}, torch.ones(2, 4), **brief, hydra__sweep__dir=str(len(name)))
    first, second = threads.map(sweep, ["net", "${oc.env:HOME}"])
assert 30 <= first.cells[0].step_ms.median < 60, first
assert second.cells[0].ok and second.cells[0].setup.model.title == "${oc.env:HOME}", second
if "spawn" in sys.argv:
    spawning = {"multiprocessing_context": "spawn", "persistent_workers": True}
    loader = torch.utils.data.DataLoader(Checked(), 4, num_workers=1, **spawning)
    assert (third := runner.sweep(Net(), data=loader, **brief)).cells[0].ok, third
"""


@pytest.mark.parametrize("loader", ["none", pytest.param("spawn", marks=pytest.mark.extended)])
def test_the_callers_modules_are_measured_as_they_are_in_memory_from_any_thread(project, loader):
    project.write("helper.py", HELPER)
    late = project.write("late.py", "SET = False")
    script = project.write("app.py", "from tests.support import forks\nforks.take_over_popen()" + IN_MEMORY)

    ran = subprocess.run(
        [sys.executable, script, loader], cwd=project.path, capture_output=True, text=True, timeout=250
    )

    assert ran.returncode == 0, ran.stderr
    late.unlink()
    again = project.run("reproduce", "3", "--trust", "tracking=none", "--out", "again", folder="again")
    assert again.cells["eager"]["step_ms"]["median"] >= 30, again.said
