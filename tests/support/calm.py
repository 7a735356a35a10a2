"""Tests run side by side, and so are each other's load. The machine is scripted to have none."""

from runner.machine import monitor

REAL_COUNTERS = monitor._counters


def script_a_calm_machine():
    monitor._counters = lambda now_s: {"wall": now_s, "others": 0, "steal": 0, "all": now_s}
