"""A script's figures are those of its own wall clock, and other work never wins."""

import torch
from torch.utils.data import DataLoader, Dataset

from runner.workloads.script.ways.settings import PersistentWorkers
from tests.support.project import TRAINING

ONE_SET = "measure.max_sets=1"
EPOCHS = """
import sys, time, torch

class Rows(torch.utils.data.Dataset):
    is_open = False

    def __len__(self):
        return int(sys.argv[2])

    def __getitem__(self, index):
        time.sleep(0.002 if self.is_open else 0.15)
        self.is_open = True
        return torch.ones(4) * index

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0)
loader = torch.utils.data.DataLoader(Rows(), num_workers=int(sys.argv[1]))
while True:
    for batch in loader:
        model(batch).sum().backward()
        optimizer.step()
    with torch.no_grad():
        model.eval()(batch)
"""


def test_workers_that_start_anew_in_every_epoch_count_and_so_does_training_in_eval_mode(scripts):
    scripts.project.write("train.py", EPOCHS)

    done = scripts.sweep(f"+args.workers=0,1 {ONE_SET} measure.budget_s=0.5", "train.py {workers} 20")

    without, with_one = done.cells.values()
    assert with_one["speedup"]["value"] < 0.6 and "an epoch steps takes" in done.said
    assert without["epoch"]["steps"] == 20 and with_one["epoch"]["seconds"] > 0.18


def test_the_start_of_an_epoch_counts_though_none_ends(scripts):
    scripts.project.write("train.py", EPOCHS)

    done = scripts.sweep(ONE_SET, "train.py 1 5000")

    (cell,) = done.cells.values()
    assert cell["epoch"]["seconds"] is None and cell["epoch"]["between_ms"] * 5000 > 100
    assert "No epoch ended, as it has 5,000 steps" in done.said


def test_an_answer_from_a_script_whose_epochs_cannot_be_seen_says_that_it_is_of_the_first_steps(scripts):
    scripts.project.write("train.py", TRAINING)

    said = scripts.sweep(f"+args.flag=a,b {ONE_SET}", "train.py {flag}").said

    assert "In its first steps: " in said and "No epoch ended that could be seen" in said


LATE = """
import sys, time, torch

class Rows(torch.utils.data.Dataset):
    cached = set()

    def __len__(self):
        return 70 if how == "repeating" else 60

    def __getitem__(self, index):
        time.sleep(0.001 if index in self.cached else 0.008 if how == "caching" else 0.004)
        self.cached.add(how == "caching" and index)
        return torch.ones(4) * index

how, model = sys.argv[1], torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0)
for epoch in range(1, 1000):
    for batch in torch.utils.data.DataLoader(Rows()):
        model.train()(batch).sum().backward()
        optimizer.step()
    if epoch % 3 == 0:
        model.eval()(batch)
        time.sleep(1.5 * (how == "validating"))
"""


def test_what_comes_after_the_first_epoch_counts(scripts):
    scripts.project.write("train.py", LATE)

    done = scripts.sweep(
        f"+args.how=plain,caching,validating,repeating {ONE_SET} measure.budget_s=1.5", "train.py {how}"
    )

    _, caching, validating, repeating = done.cells.values()
    assert caching["speedup"]["value"] > 1.5 and "After the first epoch: " in done.said
    assert "The first epoch of how=caching takes" in done.said and caching["break_even_steps"] in (
        None,
        *range(80, 400),
    )
    assert validating["speedup"]["value"] < 0.7 and "No recurring pause for a checkpoint came up" in done.said
    assert "What it does only after its first " in done.said
    assert repeating["results_verdict"]["code"] == "other_work" and "70 steps and not 60" in done.said


class Config:
    size = 16


class Staged(Dataset):
    def __init__(self):
        self.stage, self.labels = 0, [0] * 1000

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return self.stage, torch.utils.data.get_worker_info().seed, Config.size, self.labels[501]


def test_workers_persist_unless_the_script_has_changed_its_dataset(monkeypatch):
    monkeypatch.setattr(DataLoader, "__iter__", DataLoader.__iter__)  # so that it is put back
    PersistentWorkers().in_process()
    loader = DataLoader(Staged(), batch_size=None, num_workers=1)

    first, second = list(loader), list(loader)
    loader.dataset.stage = 1

    assert first == second and next(iter(loader))[0] == 1
    monkeypatch.setattr(Config, "size", 32)
    assert next(iter(loader))[2] == 32
    loader.dataset.labels[501] = 1
    assert next(iter(loader))[3] == 1
    last = list(loader)
    monkeypatch.setitem(globals(), "stage", 5)  # only an attribute's name
    assert list(loader) == last


OTHER_WORK = """
import sys, torch

class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info() if how == "sharded" else None
        for row in rows[torch.randperm(len(rows))][worker.id :: 2] if worker else rows[torch.randperm(len(rows))]:
            yield row * (3 if how == "scaled" else 1)

how = sys.argv[1]
rows, hidden = torch.randn(4000, 8), 2 if how == "smaller" else 16
model = torch.nn.Sequential(torch.nn.Linear(8, hidden), torch.nn.Linear(hidden, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.001)
while True:
    for step, batch in enumerate(torch.utils.data.DataLoader(Stream(), 4, num_workers=2 * how.endswith("sharded"))):
        model[0].requires_grad_(how != "freezing" or step < 4)
        optimizer.zero_grad()
        (model(batch) - 9).square().mean().backward()
        optimizer.step()
"""


def test_another_model_or_other_or_repeated_batches_are_said_to_be_that(scripts):
    scripts.project.write("train.py", OTHER_WORK)

    done = scripts.sweep(f"+args.how=plain,smaller,scaled,freezing,unsharded,sharded {ONE_SET}", "train.py {how}")

    codes = [cell["results_verdict"]["code"] for cell in done.cells.values()]
    assert codes == ["reference", *["other_work"] * 4, "only_random"], done.said
    for words in "with 21 weights and not 161", "other batches from the same seed", "each read the whole stream":
        assert words in done.said


BY_NAME = """
import torch

class Mixer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.head = torch.nn.Parameter(torch.eye(64)), torch.nn.Linear(64, 1)

    def forward(self, x):
        return self.head(x @ self.weight)

model = Mixer()
optimizer = torch.optim.SGD(model.parameters(), 0)
while True:
    model.forward(torch.ones(64)).sum().backward()
    optimizer.step()
"""


def test_a_way_that_would_reach_little_of_the_model_is_skipped(scripts):
    scripts.project.write("train.py", BY_NAME)

    cell = scripts.sweep(f"precision=float32,bfloat16 {ONE_SET}", "train.py").cells["bfloat16"]

    assert cell["status"] == "skipped" and "only 1.6% of the weights" in cell["reason"]


def test_a_script_that_has_nothing_left_to_do_is_told_of_its_checkpoint(scripts):
    torch.save({"epoch": 3}, scripts.project.path / "last.pt")
    scripts.project.write("train.py", "import torch\ntorch.load('last.pt')  # the optimizer's too")

    assert "loaded last.pt and then ended" in scripts.sweep(ONE_SET, "train.py").said


def test_its_own_variables_hold_as_under_python_and_the_files_that_it_reads_are_known(scripts):
    opening = "import os\nos.environ['OMP_NUM_THREADS'] = open('threads.txt').read()\n"
    scripts.project.write("train.py", opening + BY_NAME)
    scripts.project.write("threads.txt", "2")

    done = scripts.sweep(ONE_SET, "train.py")

    (cell,) = done.cells.values()
    assert (cell["environment"]["threads"], list(cell["facts"]["files"])) == (2, ["train.py", "threads.txt"])


DEFERRING = """
import concurrent.futures, sys, time, torch

how, model = sys.argv[1], torch.nn.Linear(4, 4)
optimizer, pool = torch.optim.SGD(model.parameters(), 0), concurrent.futures.ThreadPoolExecutor(1)
time.sleep(1 if how == "preloading" else 0)
for epoch in range(1, 1000):
    for batch in torch.utils.data.DataLoader(torch.ones(10, 4)):
        model.train()(batch).sum().backward()
        optimizer.step()
        time.sleep(0.001 if how == "preloading" else 0.003)
        pool.submit(time.sleep, 0.1 if how == "queueing" else 0)
    if epoch % (15 if how == "seldom" else 3) == 0:
        model.eval()(batch)
        time.sleep(0.05)
"""


def test_work_is_counted_wherever_a_flag_moves_it(scripts):
    scripts.project.write("train.py", DEFERRING)
    effort = f"{ONE_SET} measure.budget_s=0.3 measure.set_ms=100"

    done = scripts.sweep(f"+args.how=plain,preloading,queueing,seldom {effort}", "train.py {how}")

    plain, preloading, queueing, seldom = done.cells.values()
    assert preloading["startup_ms"] > plain["startup_ms"] + 500
    assert queueing["status"] == "unsupported" and "faster than that does it" in queueing["reason"]
    assert "validation" in seldom["epoch"]["held"]


UNEVEN = """
import queue, sys, threading, time, torch

class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        for number in range(100_000):
            time.sleep(0.3 * (number % 50 == 0) if how == "shards" else 0.002 if how == "plain" else 0.01)
            yield torch.ones(4) * number

def prefetched(ready=queue.Queue(2)):
    threading.Thread(target=lambda: [ready.put(one) for one in Stream()], daemon=True).start()
    while True:
        yield ready.get()

how, model = sys.argv[1], torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0)
for batch in prefetched() if how == "thread" else torch.utils.data.DataLoader(Stream(), batch_size=None):
    time.sleep(0.002)  # a step of mere microseconds would vary with the other tests' load
    model(batch).sum().backward()
    optimizer.step()
"""


def test_waits_for_a_shard_or_for_a_thread_count(scripts):
    scripts.project.write("train.py", UNEVEN)

    done = scripts.sweep(f"+args.how=plain,shards,thread {ONE_SET} measure.budget_s=0.8", "train.py {how}")

    _, shards, thread = done.cells.values()
    assert shards["step_ms"]["mean"] > 6 and "a long wait for data" in done.said
    assert thread["step_ms"]["median"] > 8 and thread["phases_ms"]["data"] > 5


SORTED = """
import time, torch

model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0)
while True:
    for number, batch in enumerate(torch.utils.data.DataLoader(torch.ones(200, 4))):
        time.sleep(0.002 if number < 100 else 0.014)
        model.train()(batch).sum().backward()
        optimizer.step()
    model.eval()(batch)
    torch.ones(100 * 2**20)
"""


def test_the_end_of_an_epoch_counts_with_its_time_and_its_memory(scripts):
    scripts.project.write("train.py", SORTED)

    (cell,) = scripts.sweep(f"{ONE_SET} measure.budget_s=3", "train.py").cells.values()

    assert "validation" in cell["epoch"]["held"] and cell["peak_memory_mb"] > 390
    assert cell["epoch"]["seconds"] > 1.6  # it sleeps for so long
