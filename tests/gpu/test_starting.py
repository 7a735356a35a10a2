"""How sweeps start where CUDA's runtime counts a GPU, or has too old a driver. No kernel can run on a stand-in."""

import json
import os
import subprocess
import sys

import pytest
import torch

from tests.support.project import codes

pytestmark = pytest.mark.skipif(not torch.version.cuda or sys.platform != "linux", reason="it needs a CUDA build")


@pytest.mark.extended
def test_every_mode_runs_in_forks_of_an_older_torch_beside_a_gpu(project, stand_in):
    older = os.environ.get("OLDER_PYTHON") or pytest.skip("OLDER_PYTHON names no environment with torch 2.11")
    model = "model=convnet", "task=inference", "model.image_size=8"
    done = project.sweep(*model, "mode=glob(*)", "device=cpu", f"python={older}", env=stand_in("one_gpu"))
    others = done.statuses
    assert others.pop("onnx") == others.pop("openvino") == "unsupported"
    assert others.pop("genai") == others.pop("ctranslate2") == "skipped"
    assert "pip install onnx" in done.cells["onnx"]["reason"], done.said
    assert list(others.values()) == ["ok"] * 7, done.said
    assert done.cells["eager"]["environment"]["torch"].startswith("2.11")
    assert "does not survive a fork" not in done.said


@pytest.mark.parametrize(
    ("call", "spawns"),
    [
        ("from torch.utils._triton import has_triton; has_triton(); assert torch.cuda.is_available()", False),
        ("assert torch.cuda.get_device_capability() == (0, 0)", False),
        ("torch.cuda.current_device()", True),
    ],
)
def test_a_preload_may_count_gpus_and_one_that_starts_cuda_gets_replicates_spawned(project, stand_in, call, spawns):
    project.write("timm.py", f"import contextlib, torch\nwith contextlib.suppress(RuntimeError):\n    {call}\n")
    project.write(
        "net.py",
        """
        import timm, torch
        def build():
            assert not torch.cuda._is_in_bad_fork()
            return torch.nn.Linear(4, 4)
        """,
    )
    model = "model=custom", "model.factory=net.py:build", "model.input_shape=[4]"
    done = project.sweep(*model, "device=cpu", "measure.max_sets=1", env=stand_in("one_gpu"))
    assert (done.statuses, "does not survive a fork" in done.said) == ({"eager": "ok"}, spawns), done.said


def test_a_driver_that_is_too_old_is_named_and_a_job_that_asked_for_a_gpu_refuses(project, stand_in):
    env = stand_in("old_driver")
    reason = f"the driver supports CUDA up to 12.4, and this torch is built for CUDA {torch.version.cuda}"
    done = project.sweep("model=pointwise_mlp", env=env)
    assert reason in done.err and reason in " ".join(done.out.split())
    assert "gpu_not_used" in codes(done.cells["eager"])

    (job,) = done.folder.glob("jobs/*.json")
    job.write_text(json.dumps(json.loads(job.read_text()) | {"needs_gpu": True}))
    script = "import types; from runner.engine.jobs.group import run_launched\n"
    script += f"run_launched(types.SimpleNamespace(job={str(job)!r}))"
    refused = subprocess.run([sys.executable, "-c", script], env=os.environ | env, capture_output=True, text=True)
    assert f"the job asked for a GPU, but {reason}" in refused.stderr


def test_a_sweep_records_the_drivers_version(project, stand_in):
    done = project.sweep("model=pointwise_mlp", "measure.max_sets=1", env=stand_in("nvml"))

    environment = done.cells["eager"]["environment"]
    assert environment["driver"] and environment["driver_cuda"] == "13.0", done.said


def test_nvml_is_read_through_its_real_bindings(stand_in):
    script = """
from runner.machine import gpu, monitor
watcher = monitor.Monitor("GPU-real")
watcher.before_heat(); watcher.begin()
for _ in range(20): watcher.after_round()
watcher.lap()
found = watcher.conditions()
print(gpu.driver_cuda(), gpu.memory_mb("GPU-real"), gpu.memory_mb("GPU-other"), gpu.read("GPU-real").throttling)
print(found.gpu_clocks_mhz, found.gpu_throttling, found.gpu_busy_processes)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | stand_in("nvml"), text=True)
    assert printed.splitlines() == ["13.0 81920 None {'power cap'}", "[1980, 1980] [] 0"]
