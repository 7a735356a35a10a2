import csv
import json
import re
import subprocess
import sys
from statistics import median

import pytest
import torch

from runner.records.axes import WAY_AXES, WORK_AXES


@pytest.fixture(scope="module")
def done(shared_project):
    environment = {"MY_TOKEN": "hunter2", "OMP_SECRET": "hunter2"}
    axes = "mode=eager,trace,script", "bailout_depth=default,1", "device=cpu"
    return shared_project.sweep("-m", "model=pointwise_mlp", *axes, env=environment)


def test_the_terminal_gets_the_answer_first_in_80_columns_without_noise(done):
    assert done.status == 0
    assert done.out.startswith("pointwise_mlp · inference · batch 1 · float32 · cpu, 1 thread · torch")
    assert all(len(line) <= 80 for line in done.out.splitlines() if "-m runner" not in line)
    assert all("%" in line for line in done.err.splitlines()[1:])
    assert "left" in done.err


def test_results_have_the_promised_fields(done):
    json.loads((done.folder / "results.json").read_text(), parse_constant=pytest.fail)
    cell = done.cells["trace bailout_depth=1"]
    assert cell["axes"].keys() >= {*WORK_AXES, *WAY_AXES}
    assert (cell["axes"]["threads"], cell["axes"]["requires_grad"], cell["reason"]) == (1, "no_grad", None)
    assert cell["step_ms"]["low"] <= cell["step_ms"]["median"] <= cell["step_ms"]["high"]
    assert cell["samples_per_s"] == pytest.approx(1000 / cell["step_ms"]["mean"])
    assert cell["phases_ms"] == {"forward": cell["step_ms"]["median"]}
    assert cell["prepare_ms"] > 0
    assert len(cell["first_calls_ms"]) >= 3
    assert 0 < cell["peak_memory_mb"] < 200
    assert cell["speedup"]["baseline"] == "eager"
    assert done.cells["eager"]["speedup"] is None
    assert [row["name"] for row in csv.DictReader((done.folder / "results.csv").read_text().splitlines())] == list(
        done.cells
    )


def test_the_bailout_depth_is_read_back_from_torch(done):
    strategies = [done.cells[name]["facts"]["fusion_strategy"] for name in ("eager", "trace bailout_depth=1")]
    assert strategies == [None, [["STATIC", 1]]]
    assert len(done.cells["script bailout_depth=default"]["facts"]["fusion_strategy"]) == 2


def test_the_environment_is_recorded_but_no_secret(done):
    environment = done.cells["eager"]["environment"]
    assert (environment["torch_build"], environment["cuda"]) == (torch.__version__, torch.version.cuda)
    assert environment["variables"]["OMP_NUM_THREADS"] == "1"
    requirements = (done.folder / "requirements.txt").read_text()
    assert "\nhydra-core==" in requirements
    assert "\ntorch-matrix-runner" not in requirements
    assert not any(b"hunter2" in file.read_bytes() for file in done.folder.rglob("*") if file.is_file())


def test_a_sweep_never_overwrites_another(done, shared_project):
    before = done.results
    again = shared_project.sweep(f"hydra.sweep.dir={done.folder}")
    assert (again.status, done.results) == (1, before)


@pytest.mark.parametrize("form", ["table", "markdown", "csv", "json", "html"])
def test_report_needs_no_torch(done, shared_project, form):
    shared_project.write("blocked/torch.py", "raise RuntimeError('the controller imported torch')")
    report = shared_project.run(
        "report", "latest", "--format", form, env={"PYTHONPATH": str(shared_project.path / "blocked")}
    )
    assert report.status == 0
    assert "script bailout_depth=1" in report.out


def test_another_baseline_comes_from_the_stored_samples(done, shared_project):
    name = "trace bailout_depth=1"
    report = shared_project.run("report", done.folder / "results.json", "--format", "json", "--baseline", name)
    eager = json.loads(report.out)["cells"][0]["speedup"]
    assert (eager["baseline"], eager["value"]) == (name, pytest.approx(1 / done.cells[name]["speedup"]["value"]))


def test_a_dry_run_lists_the_cells_and_leaves_nothing(project):
    dry = project.run("task=train", "requires_grad=params,no_grad", "mode=eager,trace", "dry_run=true")
    assert (dry.status, list(project.path.iterdir())) == (0, [])
    assert "4 cells in 1 group, 2 skipped" in dry.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mode=tarce"], "Did you mean trace?"),
        (["device=cuda:99"], "device=cpu"),
        (["model=custom", "model.factory=torch.nn:Relu", "model.input_shape=[1]"], "defines no `Relu`"),
        (["reprot"], "Did you mean report"),
        (["tracking.uri=./mlruns"], "sqlite:///"),
        (["hydra.sweep.dir=/proc/nowhere"], "Cannot write"),
    ],
)
def test_a_mistake_gets_a_few_lines_and_leaves_nothing(project, arguments, message):
    refused = project.run(*arguments, "tracking=none" if "tracking" not in arguments[0] else "seed=0")
    assert (refused.status, refused.out, list(project.path.iterdir())) == (1, "", [])
    assert message in refused.said
    assert len(refused.err.splitlines()) <= 4


def test_it_behaves_as_a_hydra_application(project):
    text = project.run("--help").out
    assert all(
        words in text for words in ("second_call_spike    Why is", "model=hf", "\nversus ", "\ngate ", "\nrevision ")
    )
    assert not re.search(r"\blive\b|^job\b", text, re.MULTILINE)
    assert "batch_size: 7" in project.run("-m", "sweep=second_call_spike", "batch_size=7,8", "--cfg", "job").out
    for typed, completed in {
        "mode=tr": "mode=trace",
        "sweep=scr": "sweep=script_warmup",
        "batch_s": "batch_size=",
    }.items():
        assert project.run("-sc", "query=bash", env={"COMP_LINE": f"torch-matrix {typed}"}).out.split() == [completed]


@pytest.mark.extended
def test_the_allocator_is_held_steady_unless_the_user_has_chosen(project):
    project.write(
        "net.py",
        """
        import os, resource, sys, torch

        KEPT = []

        def is_timed():
            frame = sys._getframe()
            while frame and frame.f_code.co_name != "turn":
                frame = frame.f_back
            return bool(frame)

        class Net(torch.nn.Module):
            def forward(self, x):
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
                total = torch.ones(10_000_000).sum()  # larger than any block that glibc keeps by itself
                if len(KEPT) < 14:  # a heap that is slow to reach its size
                    KEPT.append(torch.ones(2_500_000))
                faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
                if is_timed():
                    os.write(1, b"%d\\n" % faults)
                return x + total
        """,
    )
    model = "model=custom", "model.factory=net.py:Net", "model.input_shape=[1]", "measure.min_rounds=6"
    done = project.sweep(*model, "allocator=system,auto,steady")
    logs = {name: (done.folder / "logs" / f"{cell['id']}.log").read_text() for name, cell in done.cells.items()}
    faults = {name: median(map(int, log.split())) for name, log in logs.items()}
    assert list(faults) == ["allocator=system", "allocator=steady"]
    assert faults["allocator=steady"] < 10 < faults["allocator=system"]
    (tuned,) = project.sweep(*model, env={"MALLOC_TOP_PAD_": "4096"}).cells.values()
    assert tuned["axes"]["allocator"] == "system"


@pytest.mark.extended
def test_replicates_can_be_spawned(project):
    done = project.sweep("model=pointwise_mlp", "mode=eager,trace", "measure.start=spawn")
    assert done.cells["trace"]["took_turns"]
    assert project.processes() == []


def test_no_import_is_counted_as_preparation_or_warm_up(project):
    script = project.write(
        "imports.py",
        """
        import sys
        from runner.matrix import app
        import runner.worker.dispatch, runner.ways.runtimes.trace, runner.ways.runtimes.script
        from runner.records.machine import Resolved
        from runner.worker.replicate import TorchReplicate
        import numpy.random, runner.worker.models.simple_net, runner.workloads.task.worker.workload
        for task in "inference", "train":
            asked = ["model=simple_net", f"task={task}", "mode=trace,script"]
            drafts = app.load_matrix(asked).drafts
            __import__(f"runner.worker.tasks.{task}")
            before = set(sys.modules)
            for draft in drafts:
                TorchReplicate().start(draft.setup, Resolved("cpu", 1, "system"), "")
            assert set(sys.modules) == before, set(sys.modules) - before
        """,
    )
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def test_doctor(project):
    doctor = project.run("doctor", "measure=quick")
    assert doctor.status == 0
    assert all(
        words in doctor.said for words in ("NVIDIA driver", "C++ compiler", "TorchScript", "resolve differences")
    )


def test_a_time_limit_ends_a_sweep_that_resume_can_finish(project):
    project.write(
        "net.py",
        """
        import os, time, torch

        def build(waits):
            while waits and not os.path.exists("go"):
                time.sleep(0.1)
            return torch.nn.ReLU()
        """,
    )
    model = "model=custom", "model.factory=net.py:build", "model.input_shape=[1]", "+model.kwargs.waits=0,1"
    project.sweep(*model[:3], "+model.kwargs.waits=0")  # so that no import is on the limit's clock
    done = project.sweep(*model, "limit.time_s=7")
    assert (done.status, list(done.statuses.values())) == (3, ["ok", "pending"])
    assert "limit.time_s passed before it was measured" in done.said
    project.write("go", "")
    assert project.run("resume", done.folder).status == 0


def test_a_time_limit_that_the_imports_use_up_is_an_error(project):
    refused = project.sweep("limit.time_s=1")
    assert (refused.status, project.processes()) == (1, [])
    assert "importing torch counts too" in refused.said
