"""Several processes as one cell. The models sleep, so that the answers do not depend on the machine."""

import json
import os
import signal
from dataclasses import replace

import psutil
import pytest

from runner.analysis.timing.scaling import scaling_of
from runner.records.errors import UserError
from runner.records.machine import Machine
from runner.records.samples import Ran, ReplicateSamples
from tests.support.project import ONCE, codes, finding, wait_until
from tests.support.records import bare_cells, matrix, planned

NET = """
import json, os, time
import psutil
import torch
from torch import nn

RANK = os.environ.get("RANK")
TROUBLES = {"die": lambda: os.kill(os.getpid(), 11), "hang": lambda: time.sleep(600), "oom": lambda: torch.empty(2**50)}

class Net(nn.Module):
    def __init__(self, trouble=None, norm=False):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16) if norm else nn.Tanh(), nn.Linear(16, 4))
        self.unused, self.trouble, self.until = nn.Linear(1, 1), trouble, iter(range(5))
        listening = [one.laddr.ip for one in psutil.Process().net_connections() if one.status == "LISTEN"]
        self.note = {"cores": sorted(os.sched_getaffinity(0)), "listening": listening, "rank": RANK}

    def forward(self, x):
        if self.trouble == "lag":
            time.sleep(0.02 if RANK == "1" else 0.01)
        elif self.trouble == "note":
            start = time.time()
            time.sleep(0.02)
            print("NOTE", json.dumps(self.note | {"start": start, "end": time.time()}), flush=True)
        elif self.trouble and RANK == "1" and next(self.until, None) is None:
            TROUBLES[self.trouble]()
        return self.layers(x)

def step(model, batch, optimizer):
    optimizer.zero_grad()
    model(batch).square().mean().backward()
    optimizer.step()

def round_the_model(model, batch, optimizer):
    step(model, batch, optimizer)
    step(model.layers, batch, optimizer)
"""
MODEL = "model=custom", "model.factory=net.py:Net", "model.input_shape=[16]", "batch_size=4", "measure.templates=1"
SCRIPT = """
import os, sys, time
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
how, model = sys.argv[1], torch.nn.Sequential(torch.nn.Linear(16, 4))
if how in ("ddp", "fsdp"):
    model = torch.nn.parallel.DistributedDataParallel(model) if how == "ddp" else fully_shard(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step, rows in enumerate(torch.utils.data.DataLoader(torch.randn(10**5, 16), 8 // dist.get_world_size())):
    time.sleep(0.01 if os.environ["LOCAL_RANK"] == "0" else 0.005)
    optimizer.zero_grad()
    (loss := model(rows).square().mean()).backward()
    optimizer.step()
    if how == "logging":
        dist.all_reduce(loss.detach())
    if how == "ddp" and step % 4 == 3 and not dist.get_rank():
        torch.save(model.state_dict(), "checkpoint.pt")
        time.sleep(0.05)
"""

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")


@pytest.fixture
def user(project):
    project.write("net.py", NET)
    return project


def notes(done, name):
    """What each process of a cell has printed."""
    logs = sorted((done.folder / "logs").glob(f"{done.cells[name]['id']}*.log"))
    return [[json.loads(line[5:]) for line in log.read_text().splitlines() if line.startswith("NOTE")] for log in logs]


def test_instances_work_at_once_on_cores_of_their_own_and_their_throughput_adds_up(user):
    done = user.sweep(*MODEL, "+model.kwargs.trouble=note", "instances=1,2,999")

    one, two, many = done.cells.values()
    assert two["samples_per_s"] == pytest.approx(2 * 4 * 1000 / two["step_ms"]["mean"])
    assert two["speedup"]["value"] == pytest.approx(two["samples_per_s"] / one["samples_per_s"])
    assert (
        two["step_ms"]["steps"] > 1.3 * one["step_ms"]["steps"]
        and two["peak_process_mb"] > 1.8 * one["peak_process_mb"]
    )
    second, first = notes(done, "instances=2")
    assert not set(first[0]["cores"]) & set(second[0]["cores"])
    overlapping = [any(a["start"] < b["end"] and b["start"] < a["end"] for a in first) for b in second]
    assert sum(overlapping) > 0.7 * len(overlapping) and "its latency has no queueing in it" in done.said
    assert many["status"] == "skipped" and "needs 999 cores" in many["reason"]


def test_ranks_have_their_efficiency_and_gradients_and_the_one_that_lags_is_named(user):
    done = user.sweep(
        *MODEL,
        "task=train",
        "task.optimizer=adam",
        "task.accumulate=2",
        "+model.kwargs.trouble=lag",
        "ranks=1,2",
        "layers=true",
    )

    one, two = done.cells.values()
    assert two["step_ms"]["median"] > 40 and two["samples_per_s"] == pytest.approx(16_000 / two["step_ms"]["mean"])
    efficiency = two["scaling"]["efficiency"]
    assert efficiency["value"] == pytest.approx(two["samples_per_s"] / one["samples_per_s"] / 2)
    assert efficiency["low"] < efficiency["value"] < efficiency["high"] and two["scaling"]["synchronizing_ms"]
    assert all(layer["backward_ms"] < 10 for layer in two["layers"]) and two["layers"]  # no module waits for rank 1
    assert finding(two, "lagging_rank")["message"].startswith("Rank 1 lags")
    assert "gradients match those of one process on all 8 rows" in done.said and "find_unused_parameters" in done.said


def test_a_step_that_goes_round_ddp_is_wrong_and_batch_norm_is_said_to_differ(user):
    own = "task=custom", "task.function=net.py:step,net.py:round_the_model", "+model.kwargs.norm=true"
    done = user.sweep(*MODEL, *own, "+model.kwargs.trouble=note", "ranks=2", *ONCE)

    right, wrong = done.cells.values()
    assert right["scaling"]["synchronizing_ms"] is None and len(right["scaling"]["rank_ms"]) == 2
    assert right["status"] == "ok" and "since BatchNorm takes its statistics from one rank's rows" in done.said
    assert (
        wrong["status"] == "wrong"
        and "after one step its ranks have different weights in layers.0.weight" in wrong["reason"]
    )
    _, first = notes(done, right["name"])
    assert (first[0]["rank"], set(first[0]["listening"])) == ("0", {"127.0.0.1"})


def test_a_rank_in_trouble_ends_its_cell_with_its_own_reason_and_leaves_nothing(user):
    done = user.sweep(*MODEL, "task=train", "+model.kwargs.trouble=die,oom,hang", "ranks=2", "measure.timeout_s=6")

    assert [(cell["status"], cell["reason"][:35]) for cell in done.cells.values()] == [
        ("failed", "rank 1: its process was killed by S"),
        ("oom", "rank 1: RuntimeError: [enforce fail"),
        ("timeout", "rank 1: no answer in 6 s while step"),
    ]
    assert not psutil.wait_procs(user.processes(), 3)[1]


def test_a_script_for_torchrun_keeps_in_step_though_one_rank_saves_checkpoints(project):
    project.write("train.py", SCRIPT)
    command = "--", "torchrun", "--standalone", "--nproc_per_node=2", "train.py", "{how}"
    done = project.run(
        *project.sweep_arguments("+args.how=ddp,apart,logging,fsdp", "measure.templates=1", "measure.budget_s=0.5"),
        *command,
        folder="out1",
    )

    together, apart, logging, sharded = done.cells.values()
    assert together["axes"]["ranks"] == 2 and together["step_ms"]["p99"] < 55, done.said
    assert "a checkpoint" in together["epoch"]["held"] and together["scaling"]["lagging_rank"] == 0
    assert apart["status"] == "skipped" and "exchange nothing" in apart["reason"]
    assert [("ranks_train_apart" in codes(cell)) for cell in (together, logging, sharded)] == [False, True, False]
    assert sharded["status"] == "ok" and not (project.path / "checkpoint.pt").exists()


def test_a_script_that_shares_one_batch_out_gains_only_by_its_rows_and_can_be_resumed(project):
    project.write("train.py", SCRIPT)
    arguments = project.sweep_arguments("ranks=1,2", "measure.templates=1", "measure.min_sets=4", "measure.max_sets=4")
    process = project.start(*arguments, "--", "python", "train.py", "ddp")
    wait_until(lambda: list(project.path.glob("out1/samples/*.jsonl")))
    process.send_signal(signal.SIGINT)
    assert project.finish(process).status == 130

    one, two = project.run("resume", "out1", folder="out1").cells.values()
    assert two["samples_per_s"] == pytest.approx(8000 / two["step_ms"]["mean"])
    assert two["scaling"]["efficiency"]["value"] == pytest.approx(two["samples_per_s"] / one["samples_per_s"] / 2)


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --nproc-per-node 3 train.py --lr 1",
        "torchrun --nnodes=1 --master_port 29500 --nproc_per_node=3 train.py --lr 1",
        "python -m torch.distributed.run --standalone --nproc-per-node=3 train.py --lr 1",
    ],
)
def test_torchrun_means_ranks(project, monkeypatch, command):
    monkeypatch.chdir(project.write("train.py", "").parent)
    expected = matrix("ranks=3", "--", "python", "train.py", "--lr", "1")
    assert matrix("--", *command.split()).drafts[0].setup == expected.drafts[0].setup
    for other in "--nnodes=2", "--nproc-per-node=gpu", "--no-python":
        with pytest.raises(UserError, match="Give torchrun only their number"):
            matrix("--", "torchrun", other, "train.py")


def test_each_goes_with_its_kind_of_task_and_shares_out_threads_and_gpus():
    cells = planned("task=inference,train", "instances=1,2", "ranks=null,2").cells
    working = [cell for cell in cells if cell.status != "skipped"]
    assert [(c.axes["task"], c.setup.processes) for c in working] == [
        (t, n) for t in ("inference", "train") for n in (1, 2)
    ]
    machine = Machine({"cuda:0": "a", "cuda:1": "b", "cuda:2": "c", "cpu": "cpu"}, 8, {}, {})
    instances, ranks = working[1].setup, working[3].setup
    assert [(own.device, own.threads) for own in machine.for_each_process(instances)] == [("cuda:0", 4)] * 2
    assert [(own.device, own.threads) for own in machine.for_each_process(ranks)] == [("cuda:0", 1), ("cuda:1", 1)]
    assert len(machine.for_each_process(ranks.changed(device="cuda:2"))) == 1


def test_a_slurm_job_asks_for_a_gpu_for_each_rank():
    launcher = matrix("hydra/launcher=slurm_gpu").launcher
    launcher.ask_for(ranks=8, cores=8)
    assert (launcher._hydra.launcher.gpus_per_node, launcher._hydra.launcher.cpus_per_task) == (8, 8)


@pytest.mark.parametrize(("work", "named"), [(1.2, 0), (1, None)])
def test_a_slow_core_that_the_ranks_have_in_turn_neither_hides_a_lag_nor_makes_one(work, named):
    (cell,) = bare_cells("a")
    passes = [[10 * work, 15], [15 * work, 10]]
    replicates = [ReplicateSamples(0, 0, 0, 0, [], None, [[20]], ran=Ran(apart_ms=passes))] * 3

    found = scaling_of(replace(cell, setup=cell.setup.changed(ranks=2)), [], replicates, None)

    assert found.lagging_rank == named and found.rank_ms[0] / found.rank_ms[1] == pytest.approx(work)
