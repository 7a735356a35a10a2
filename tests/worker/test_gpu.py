import pytest
import torch

from runner.worker.timing.clock import clock_for
from tests.support.project import codes

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")]


def test_the_clock_agrees_with_cuda_events():
    clock, matrix = clock_for(torch.device("cuda:0")), torch.randn(8192, 8192, device="cuda")
    matrix @ matrix
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start = clock.read()
    first.record()
    for _ in range(10):
        matrix @ matrix
    last.record()
    elapsed_ms = (clock.read() - start) / 1e6
    assert last.query()
    assert elapsed_ms == pytest.approx(first.elapsed_time(last), rel=0.1)


def test_a_sweep_records_the_gpu_and_its_memory(project):
    done = project.sweep("device=cuda", "mode=eager,trace,script")
    assert set(done.statuses.values()) == {"ok"}, done.out
    cell = done.cells["trace"]
    assert cell["peak_device_memory_mb"] > 0
    assert all(
        cell["environment"][key] for key in ("cuda", "cudnn", "driver", "gpu", "gpu_memory_mb", "cuda_libraries")
    )
    assert done.results["groups"][0]["conditions"]["gpu_clocks_mhz"]


def test_training_shows_what_an_unsynchronized_timer_would_claim(project):
    done = project.sweep("sweep=trace_training", "device=cuda", "batch_size=128", "layers=true")
    assert set(done.statuses.values()) == {"ok"}, done.out
    assert "unsynchronized_timing" in codes(done.cells["eager"])
