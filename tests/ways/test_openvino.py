"""What the contract test does not ask of every way."""

import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from runner.ways.cpu import cpu_features

pytestmark = pytest.mark.filterwarnings("ignore")

NET = """
class build(nn.Linear):
    def __init__(self):
        super().__init__(64, 64)

    def forward(self, unused, x, count):
        y = super().forward(x)
        return y, y, count + 1, x > 0

def inputs(batch_size):
    return torch.randn(3), torch.randn(batch_size, 64), torch.randint(9, ())
"""
WATCHED = """
import sys
class Watcher:
    def find_spec(self, name, *_):
        if name == "openvino":
            print(sys.modules.get("openvino_telemetry", "on"))
            sys.modules["openvino_telemetry"] = None  # whatever the test finds
sys.meta_path.insert(0, Watcher())
import best
best.import_openvino()
"""


def test_it_is_exact_from_any_thread_and_its_telemetry_is_off(in_process):
    cell, handed, folder = in_process.hand_over(NET, "mode=eager,openvino")
    fast, inputs = runpy.run_path(str(folder / "best.py"))["load"](), runpy.run_path(in_process.last_file)["inputs"]
    calls = [inputs(8) for _ in range(200)]

    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(lambda args: fast(*args), calls)), [fast(*args) for args in calls])
    assert cell.check.largest_error < 1e-5 and handed.saved == "model.xml"
    assert subprocess.check_output([sys.executable, "-c", WATCHED], cwd=folder, text=True) == "None\n"


def test_bfloat16_is_a_deviation_or_refused_and_quantize_is_skipped(in_process):
    done = in_process.net(NET, "mode=openvino", "precision=bfloat16", "quantize=none,int8")
    cast, quantized = done.results.cells

    if {"avx512_bf16", "amx_bf16"} & set(cpu_features()):
        assert 1e-4 < cast.deviation.error < 0.1, done
    else:  # it is emulated, or not there at all
        assert cast.status == "unsupported" or cast.deviation.error < 0.1, done
    assert quantized.status == "skipped"


def test_numbers_that_it_would_narrow_are_refused(in_process):
    folder = in_process.hand_over(NET, "mode=openvino")[2]
    wide = in_process.net(
        "build = lambda: nn.Linear(16, 4).double()\ndef inputs(n): return torch.randn(n, 16).double()", "mode=openvino"
    )

    with pytest.raises(ValueError, match="would round"):
        runpy.run_path(str(folder / "best.py"))["load"]()(torch.randn(3), torch.randn(8, 64), torch.tensor(2**24 + 1))
    assert "float64" in wide.cells["openvino"].reason
