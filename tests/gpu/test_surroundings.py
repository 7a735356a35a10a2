"""What happens around the turns on a GPU, with the device scripted."""

import dataclasses
import sys
import time

import psutil
import pytest
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent

from runner.engine import session
from runner.engine.repeating import resumption
from runner.machine import gpu, lock
from runner.processes.activities import Activities
from runner.processes.pool import Pool
from runner.processes.process import Spawned
from runner.records.machine import Machine
from runner.worker import cuda
from runner.worker.explain.operators import kernels_without_operator
from runner.worker.timing import memory
from tests.support.project import wait_until
from tests.support.records import MACHINE, matrix, planned, setup_of
from tests.support.scripted import ScriptedTestbed, measured, steady


def test_under_mig_the_runtime_counts_the_devices(monkeypatch):
    started = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "init", lambda: started.append(True))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1 if started else 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", ["instance"].__getitem__)
    assert cuda.find_gpus() == (["instance"], None)


def test_without_the_details_of_proc_a_gigabyte_is_a_gigabyte(monkeypatch):
    peaks = iter([1000, 1000 + 2**30])
    monkeypatch.setattr(memory, "status", lambda *_: {"VmRSS": 1})
    monkeypatch.setattr(memory.system, "peak_resident_bytes", lambda: next(peaks))
    monkeypatch.setattr(memory, "footprint", lambda like: memory.Footprint())
    assert memory.MemoryMeter(torch.device("cpu")).host_peaks_mb(0, "all")[0] == 1024


def test_kernels_that_no_operator_launched_are_in_the_table():
    def event(name, device, us):
        return FunctionEvent(0, name, 0, 0, us, device_type=device)

    step, operator = event("step", DeviceType.CPU, 900), event("aten::mm", DeviceType.CPU, 10)
    operator.append_kernel("gemm", 0, 300)
    step.append_kernel("triton_fused", 0, 200)
    kernels = [event(name, DeviceType.CUDA, us) for name, us in (("gemm", 300), ("triton_fused", 200), ("step", 900))]
    (found,) = kernels_without_operator([step, operator, *kernels], steps=2)
    assert (found.name, found.calls, found.own_ms) == ("triton_fused", 0.5, 0.1)


@pytest.mark.extended
def test_compile_workers_end_before_the_turns_and_each_replicate_has_its_own_kernel_cache(project):
    project.write(
        "net.py",
        """
        import os, pathlib, psutil, torch
        from torch._inductor import async_compile
        class Net(torch.nn.Linear):
            calls = 0
            def forward(self, x):
                self.calls += 1
                if self.calls == 1:
                    async_compile.AsyncCompile.process_pool()
                    assert psutil.Process().children()
                    pathlib.Path(os.environ["CUDA_CACHE_PATH"], "kernel").touch(exist_ok=False)
                return super().forward(x)
        net = Net(4, 4)
        """,
    )
    setup = setup_of("model=custom", f"model.factory={project.path / 'net.py'}:net", "model.input_shape=[4]")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "2")
        with Pool([setup], print, templates=1) as pool:
            resolved = pool.machines()[setup.python].resolve(setup)
            for _ in range(2):
                replicate = pool.start(setup, 0, project.path / "log", "cell")
                replicate.start(setup, resolved, "")
                assert not psutil.Process(replicate.pid).children()
                replicate.close()


def test_a_spawned_replicate_is_paused_with_its_children(tmp_path):
    script = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'input()'])"
    process = Spawned([sys.executable, "-c", script], {}, tmp_path / "log", print, None)
    try:
        wait_until(psutil.Process(process.pid).children)
        time.sleep(0.1)
        (child,) = psutil.Process(process.pid).children()
        process.pause()
        wait_until(lambda: child.status() == psutil.STATUS_STOPPED, 5)
        process.resume()
        wait_until(lambda: child.status() != psutil.STATUS_STOPPED, 5)
    finally:
        process.end()


def test_a_starting_sweep_waits_for_one_on_the_gpu_and_holds_no_lock_while_it_downloads(monkeypatch):
    def refuse(message):
        if message != session.STARTING:
            raise LookupError(message)

    class Downloading(Pool):
        def __init__(self, *_, **__):
            self.activities = Activities()

        __exit__ = start_all_templates = wait_until_idle = lambda *_: None
        machines = lambda self: {"current": MACHINE}  # noqa: E731

        def validate(self, setups):
            with lock.holding(["cpu", "GPU-1"], "another sweep", refuse):
                downloads.append(setups)

    downloads = []
    monkeypatch.setattr(gpu, "_present", lambda: ["GPU-1"])
    monkeypatch.setattr(session, "Pool", Downloading)
    with session.Session(None) as starting:
        starting.progress.say = refuse
        with lock.holding(["GPU-1"], "a GPU sweep", refuse), pytest.raises(LookupError, match="a GPU sweep"):
            starting.start([setup_of()])
        starting.start([setup_of()])
    assert len(downloads) == 1


@pytest.mark.parametrize(
    ("name", "packages", "changes"),
    [
        ("A100", {"rich": "15"}, []),
        ("H100", {}, ["gpu was A100 and is H100"]),
        ("A100", {"triton": "3.6"}, ["packages.triton was 3.5 and is 3.6"]),
    ],
)
def test_resume_refuses_another_gpu_and_other_kernel_libraries(name, packages, changes):
    def machine(gpu_name, changed):
        installed = {"triton": "3.5", "rich": "14"} | changed
        return Machine({"cuda:0": "GPU-1"}, 2, {}, installed, gpu_names={"cuda:0": gpu_name})

    then = machine("A100", {})
    results = measured(planned("mode=eager"), ScriptedTestbed(steady(eager=1)))
    environment = resumption.host.describe(None, {}) | {"device": "cuda:0", "gpu": "A100", "threads": 2}
    cells = [dataclasses.replace(results.cells[0], environment=environment)]
    results = dataclasses.replace(results, cells=cells, packages=then.packages)
    assert resumption._environment_changes(results, {"current": machine(name, packages)}) == changes


@pytest.mark.parametrize(("launcher", "asks"), [("slurm_gpu", True), ("slurm", False), ("basic", False)])
def test_which_launchers_ask_for_a_gpu(launcher, asks):
    assert matrix(f"hydra/launcher={launcher}").launcher.asks_for_gpus == asks
