import subprocess
import sys

import pytest

from runner.machine import monitor
from tests.support.calm import REAL_COUNTERS

BURN = "import time\nwhile time.process_time() < 0.3: pass"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the time of a child that was never seen")
def test_what_a_models_own_children_use_is_ours():
    before = monitor._own_cpu_s()
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {BURN!r}]); print(); input()"
    with subprocess.Popen([sys.executable, "-c", parent], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert monitor._own_cpu_s() - before > 0.25
        process.stdin.write(b"\n")


def test_only_the_cores_that_we_may_run_on_are_watched(monkeypatch):
    """The device is scripted: in 2 s, others keep half of core 1 busy, and all of core 0, which is not ours."""
    times = type(monitor.psutil.cpu_times())
    blank = dict.fromkeys(times._fields, 0)
    readings = iter([[times(**blank)] * 2, [times(**blank | {"user": 2}), times(**blank | {"user": 1.5, "idle": 0.5})]])
    own, clock = iter([0, 0.5]), iter([0, 2])
    monkeypatch.setattr(monitor.psutil, "cpu_times", lambda percpu: next(readings))
    monkeypatch.setattr(monitor.system, "usable_cpus", lambda: [1])
    monkeypatch.setattr(monitor, "_own_cpu_s", lambda: next(own))
    monkeypatch.setattr(monitor, "_counters", REAL_COUNTERS)
    watcher = monitor.Monitor(now_s=lambda: next(clock))
    watcher.begin()
    watcher.count(watcher.lap())
    assert (watcher.conditions().other_cores, watcher.conditions().watched_cores) == (0.5, 1)


@pytest.mark.parametrize(
    ("cores", "threads", "others", "is_crowded"),
    [(2, 2, 0.7, True), (2, 2, 0.2, False), (2, 1, 1.5, False), (16, 8, 3, False), (16, 8, 9, True)],
)
def test_it_warns_once_if_others_hold_the_cores_that_the_threads_need(monkeypatch, cores, threads, others, is_crowded):
    seconds, said = [], []

    def counters(now_s):
        seconds.append(len(seconds))
        return {"wall": seconds[-1], "others": others * seconds[-1], "steal": 0, "all": cores * seconds[-1]}

    monkeypatch.setattr(monitor, "_counters", counters)
    monkeypatch.setattr(monitor.system, "usable_cpus", lambda: list(range(cores)))
    watcher = monitor.Monitor(threads=threads, say=said.append)
    watcher.begin()
    for _ in range(2):
        watcher.count(watcher.lap())
    assert ["threads=1" in warning for warning in said] == [True] * is_crowded
    assert watcher.conditions().crowded == is_crowded
