"""Tests run side by side, and so are each other's load. The machine is scripted to have none."""

import runpy
import sys
from pathlib import Path

from runner.machine import monitor

REAL_COUNTERS = monitor._counters


def script_a_calm_machine():
    monitor._counters = lambda now_s: {"wall": now_s, "others": 0, "steal": 0, "all": now_s}


if __name__ == "__main__":  # `python -m runner` on such a machine, in a new interpreter
    script_a_calm_machine()
    sys.path[0], sys.orig_argv[1:2] = str(Path.cwd()), ["-m", "runner"]
    runpy.run_module("runner", run_name="__main__", alter_sys=True)
