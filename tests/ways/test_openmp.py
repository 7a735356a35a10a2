"""CTranslate2 takes twice as long beside idle threads."""

import inspect
import subprocess
import sys

import pytest

from runner.ways.runtimes.ctranslate2 import SOFT_PAUSE, release_idle_threads

PROGRAM = """
import os, time, torch
from runner.ways.runtimes.ctranslate2 import release_idle_threads

torch.set_num_threads(2)
counts = []
for _ in range(2):
    assert torch.ones(10**6).sum() == 10**6
    counts.append(len(os.listdir("/proc/self/task")))
    release_idle_threads()
    time.sleep(0.2)
    counts.append(len(os.listdir("/proc/self/task")))
print(*(count - min(counts) for count in counts))
"""


@pytest.mark.extended
def test_torchs_threads_end_before_a_call_and_come_back():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["1", "0", "1", "0"]


WITHOUT_TORCH = f"""
import ctypes, importlib, os, sys, time
sys.modules.update(dict.fromkeys(["torch", "transformers"]))
import ctranslate2

SOFT_PAUSE = {SOFT_PAUSE}
{inspect.getsource(release_idle_threads)}
its_own, nothing = ctypes.CDLL(ctranslate2._ext.__file__), ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)
its_own.GOMP_parallel(nothing, None, 2, 0)  # as loading a model does
before = len(os.listdir("/proc/self/task"))
release_idle_threads()
time.sleep(0.5)
print(before - len(os.listdir("/proc/self/task")))
"""


@pytest.mark.extended
def test_its_own_idle_threads_end_where_there_is_no_torch():
    assert subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], text=True).strip() == "1"
