"""NVML, scripted."""

import itertools
from types import SimpleNamespace

import pynvml
import pytest

from runner.analysis.timing import noise
from runner.machine import gpu
from runner.machine.monitor import Monitor
from runner.records.machine import Machine
from tests.support.records import bare_cells

POWER_CAP, HEAT = pynvml.nvmlClocksEventReasonSwPowerCap, pynvml.nvmlClocksEventReasonSwThermalSlowdown


@pytest.fixture
def nvml(monkeypatch):
    def script(**answers):
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", answer)

    def by_uuid(uuid):
        if uuid not in ("GPU-aa1", "GPU-bb2", "MIG-cc3"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
        return uuid

    monkeypatch.setattr(gpu, "_started", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    script(DeviceGetHandleByUUID=by_uuid, DeviceGetCount=lambda: 2, SystemGetCudaDriverVersion=lambda: 12040)
    script(DeviceGetHandleByIndex=["GPU-aa1", "GPU-bb2"].__getitem__, DeviceGetUUID=str)
    return script


@pytest.mark.parametrize(
    ("readings", "throttling"),
    [
        ([(1980, POWER_CAP)] * 40, []),
        ([(1980, 0)] * 39 + [(1200, POWER_CAP | HEAT)], []),
        ([(1980, 0)] * 20 + [(1200, POWER_CAP)] * 20, ["power cap"]),
        ([(1400, HEAT)] * 40, ["heat"]),
    ],
)
def test_only_lasting_throttling_counts(nvml, readings, throttling):
    clocks, reasons = map(iter, zip(*readings, strict=True))
    nvml(DeviceGetClockInfo=lambda *_: next(clocks), DeviceGetCurrentClocksEventReasons=lambda _: next(reasons))
    monitor = Monitor("GPU-aa1")
    for _ in readings:
        monitor.after_round()
    assert monitor.conditions().gpu_throttling == throttling


@pytest.mark.parametrize(("utilization", "causes"), [(0, []), (40, ["another process ran kernels on the GPU"])])
def test_another_process_is_noise_only_if_it_is_busy(nvml, utilization, causes):
    samples = [SimpleNamespace(pid=7, smUtil=utilization), SimpleNamespace(pid=8, smUtil=90)]
    nvml(DeviceGetComputeRunningProcesses=lambda _: samples[:1], DeviceGetProcessUtilization=lambda *_: samples)
    monitor = Monitor("GPU-aa1", now_s=itertools.repeat(0).__next__)
    monitor.before_heat()
    monitor.begin()
    monitor.lap()
    assert noise.causes(bare_cells("a")[0], monitor.conditions()) == causes


def test_a_mig_instance_is_found_by_the_uuid_that_cuda_gives(nvml):
    nvml(DeviceGetMemoryInfo=lambda handle: SimpleNamespace(total={"MIG-cc3": 2**30}[handle]))
    assert gpu.memory_mb("GPU-cc3") == 1024


@pytest.mark.parametrize(
    ("named", "visible"), [("1", ["GPU-bb2"]), ("GPU-a", ["GPU-aa1"]), ("MIG-cc3", ["GPU-cc3"]), ("", []), ("-1", [])]
)
def test_visible_gpus(nvml, monkeypatch, named, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    assert gpu.visible() == visible


@pytest.mark.parametrize(
    ("build", "named", "reason"),
    [
        (None, "0", "this torch was built without CUDA"),
        ("13.0", "", "CUDA_VISIBLE_DEVICES= hides it"),
        ("13.0", "0", "the driver supports CUDA up to 12.4, and this torch is built for CUDA 13.0"),
    ],
)
def test_why_torch_does_not_see_a_gpu(nvml, monkeypatch, build, named, reason):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", named)
    assert gpu.why_unseen(Machine({"cpu": "cpu"}, 1, {"cuda": build}, {})) == reason
