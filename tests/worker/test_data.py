"""`model.data`: the user's own batches."""

import os
import tempfile

import pytest
import torch

from runner.worker.data.feed import shorten_socket_paths
from runner.worker.data.source import Batch
from runner.worker.tasks.build import build_reference
from runner.worker.timing.clock import Clock
from runner.worker.timing.fed_timer import FedTimer
from tests.support.in_process import PREAMBLE
from tests.support.project import ONCE, codes
from tests.support.records import planned, setup_of

pytestmark = pytest.mark.filterwarnings("ignore")

DATA = """
import time
from torch.utils.data import DataLoader, Dataset

class Rows(Dataset):
    def __init__(self, seconds=0):
        self.seconds = seconds

    def __len__(self):
        return 643

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return torch.full((16,), index / 20 - 1.0), index % 4

def data(batch_size, num_workers=0, seconds=0):
    return DataLoader(Rows(seconds), batch_size, num_workers=num_workers)

ready = DataLoader(Rows(), 4)

def dataset(batch_size):
    return Rows()

def build():
    return nn.Linear(16, 4)

class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) if x.sum() < 0 else -super().forward(x)

def branching():
    return Branching(16, 4)

def mean_target(output, targets):
    return targets.float().mean()
"""


def sweep(in_process, *overrides, factory="build", data="data"):
    file = in_process.file(DATA)
    model = "model=custom", f"model.factory={file}:{factory}", f"model.data={file}:{data}", "batch_size=4"
    return in_process.sweep(*model, *(override.replace("FILE", str(file)) for override in overrides))


def test_waiting_for_a_loader_is_a_phase_and_a_finding(project):
    project.write("net.py", PREAMBLE + DATA)
    done = project.sweep(
        *("model=custom", "model.factory=net.py:build", "model.data=net.py:data", "batch_size=4"),
        *("task=train", "model.loss=torch.nn:CrossEntropyLoss", "+model.data_kwargs.seconds=0.001"),
        *("+model.data_kwargs.num_workers=0,2", "versus=[model.data_kwargs.num_workers]", *ONCE),
    )

    alone, with_workers = done.cells.values()
    assert alone["phases_ms"]["data"] >= 4 and with_workers["facts"]["loader"]["workers"] == 2, done.said
    assert "loader_bound" in codes(alone)
    assert with_workers["deviation"]["same"]


@pytest.mark.parametrize("workers", [0, 1])
def test_the_functions_that_make_the_batch_are_profiled_where_they_run(in_process, workers):
    file = in_process.file(DATA)
    model = "model=custom", f"model.factory={file}:build", f"model.data={file}:data", "batch_size=4"
    (cell,) = planned(*model, f"+model.data_kwargs={{seconds:0.0005,num_workers:{workers}}}").cells

    (profile,) = in_process.without_model(cell, 0).profile_functions()

    slowest = profile.functions[0]
    assert (profile.in_workers, slowest.name, slowest.calls) == (workers == 1, "Rows.__getitem__", 4)
    assert slowest.own_ms > 2 and slowest.is_own


def test_its_batches_are_the_unseen_inputs_and_what_the_metric_gets(in_process):
    done = sweep(in_process, "mode=eager,trace", "model.metric=FILE:mean_target", factory="branching")

    assert done.statuses == {"eager": "ok", "trace": "wrong"}, done
    assert done.cells["eager"].metric == pytest.approx(sum(index % 4 for index in range(643)) / 643)


def test_a_loader_that_is_made_already_is_taken_and_a_bare_dataset_is_explained(in_process):
    assert sweep(in_process, data="ready").statuses == {"eager": "ok"}
    assert "put it in a DataLoader" in sweep(in_process, data="dataset").said


class Prefetching:
    """A scripted loader: one worker makes a batch in 10 ms, up to `depth` ahead, whether or not anything is timed."""

    def __init__(self, depth):
        self.depth, self.now_ns, self.ready_at = depth, 0, [10**7 * (n + 1) for n in range(depth)]

    def take(self):
        self.now_ns = max(self.now_ns, self.ready_at.pop(0))
        self.ready_at.append(max(self.now_ns, self.ready_at[-1]) + 10**7)
        return Batch.of(torch.zeros(4, 16))


def test_a_pause_gives_a_loader_no_batches_for_free(in_process, monkeypatch):
    file = in_process.file(DATA)
    setup = setup_of("model=custom", f"model.factory={file}:build", f"model.data={file}:data", "batch_size=4")
    task, loader = build_reference(setup, torch.device("cpu")), Prefetching(depth=4)
    monkeypatch.setattr(task.feed, "take", loader.take)
    task.feed.depth, task.feed.length = loader.depth, None
    timer = FedTimer(task, Clock(lambda: loader.now_ns), task.data)

    for _ in range(3):
        loader.now_ns += 10**9
        assert timer.turn(0, at_least=1, block=1) == [10]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("raise KeyError('no such row')", "a worker of your loader raised KeyError: 'no such row' (user_"),
        ("os.kill(os.getpid(), 9)", "a worker of your loader died"),
    ],
)
def test_a_loaders_worker_that_raises_or_dies_is_named(in_process, project, fault, said):
    text = DATA.replace("time.sleep(self.seconds)", f"if torch.utils.data.get_worker_info() and index > 99: {fault}")
    file = in_process.file("import os" + text)

    done = project.sweep(
        "model=custom",
        f"model.factory={file}:build",
        f"model.data={file}:data",
        "+model.data_kwargs.num_workers=1",
        "mode=trace",
    )

    assert done.statuses["trace"] == "failed" and said in done.cells["trace"]["reason"], done.said


def test_a_long_temporary_folder_leaves_room_for_sockets_on_macos_too(monkeypatch, tmp_path):
    monkeypatch.setattr("runner.system.IS_LINUX", False)
    monkeypatch.setattr(tempfile, "tempdir", long := str(tmp_path / ("x" * 60)))
    monkeypatch.setenv("TMPDIR", long)

    shorten_socket_paths()

    assert (os.environ["TMPDIR"], tempfile.gettempdir()) == ("/tmp", long)


def test_a_key_that_the_model_does_not_take_is_traced_to_the_data(in_process):
    file = in_process.file("build = nn.Identity\ndata = lambda size: [{'input': torch.ones(size), 'name': 'a'}] * 4")

    (cell,) = in_process.sweep("model=custom", f"model.factory={file}:build", f"model.data={file}:data").results.cells

    assert "a batch from model.data is passed to the model, so leave `name` out" in cell.reason
