import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from runner import system
from runner.machine import host, lock


@pytest.mark.parametrize(("quota", "limit"), [("100000 100000", 1), ("50000 100000", 1), ("max 100000", 10**6)])
def test_a_containers_quota_limits_the_usable_cores(tmp_path, quota, limit):
    (tmp_path / "cpu.max").write_text(quota)
    assert host.usable_cores(tmp_path) == min(limit, len(system.usable_cpus()))


def test_only_sweeps_on_the_same_device_wait_and_they_say_for_what():
    def refuse(message):
        raise LookupError(message)

    with lock.holding(["GPU-1"], "the first sweep", refuse), lock.holding(["GPU-2"], "the second", refuse):  # noqa: SIM117
        with (
            pytest.raises(LookupError, match=r"GPU-1.*the first sweep"),
            lock.holding(["GPU-1"], "a third", refuse),
        ):
            pass


@pytest.mark.parametrize("is_sticky", [False, True])
def test_another_users_sweep_waits_too(monkeypatch, is_sticky):
    if system.IS_WINDOWS or os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    script = """
import os
from runner.machine import lock
with lock.holding(["warm-up"], "so that all is imported", print):
    os.setuid(65534)
with lock.holding(["cpu"], "theirs", lambda message: print(message, flush=True)):
    print("measuring")
"""
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o1777)
        monkeypatch.setenv(lock.FOLDER_VARIABLE, f"{shared}/locks")
        with lock.holding(["cpu"], "my sweep", print):
            if is_sticky:
                Path(shared, "locks").chmod(0o1777)
                Path(shared, "locks/cpu.lock").chmod(0o644)
            theirs = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
            assert "in use by my sweep" in theirs.stdout.readline()
        assert theirs.communicate(timeout=30)[0] == "measuring\n"


@pytest.mark.parametrize(("limit", "room_mb"), [(str(500 * 2**20), 400), ("max", None)])
def test_a_containers_limit_bounds_the_room_for_replicates(tmp_path, limit, room_mb):
    (tmp_path / "memory.max").write_text(limit)
    (tmp_path / "memory.stat").write_text(f"anon {100 * 2**20}\nfile {300 * 2**20}")
    room = host.available_memory_mb(tmp_path)
    assert room == room_mb if room_mb else room > 500


def test_so_does_one_of_cgroup_v1(tmp_path):
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory/memory.limit_in_bytes").write_text(str(500 * 2**20))
    (tmp_path / "memory/memory.stat").write_text(f"rss 1\ntotal_rss {100 * 2**20}")
    assert host.available_memory_mb(tmp_path) == 400
