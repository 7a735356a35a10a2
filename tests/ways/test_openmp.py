"""CTranslate2 takes twice as long beside torch's idle threads."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, time, torch
from runner.ways.runtimes.ctranslate2 import release_torchs_threads

torch.set_num_threads(2)
counts = []
for _ in range(2):
    assert torch.ones(10**6).sum() == 10**6
    counts.append(len(os.listdir("/proc/self/task")))
    release_torchs_threads()
    time.sleep(0.2)
    counts.append(len(os.listdir("/proc/self/task")))
print(*(count - min(counts) for count in counts))
"""


@pytest.mark.extended
def test_torchs_threads_end_before_a_call_and_come_back():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["1", "0", "1", "0"]
