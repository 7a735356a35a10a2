import pytest

from runner.worker.explain import ceiling


@pytest.fixture(autouse=True)
def small_probes(monkeypatch):
    """For replicates in this process. No test here judges a speed."""
    monkeypatch.setattr(ceiling, "LONG_ENOUGH_S", 0)
    monkeypatch.setattr(ceiling, "STREAMED_BYTES", 4096)
