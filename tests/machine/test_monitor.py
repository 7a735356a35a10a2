import subprocess
import sys

from runner.machine import monitor

BURN = "import time\nwhile time.process_time() < 0.3: pass"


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
    monkeypatch.setattr(monitor, "_cores", lambda: [1])
    monkeypatch.setattr(monitor, "_own_cpu_s", lambda: next(own))
    watcher = monitor.Monitor(now_s=lambda: next(clock))
    watcher.begin()
    watcher.end()
    assert (watcher.conditions().other_cores, watcher.conditions().watched_cores) == (0.5, 1)
