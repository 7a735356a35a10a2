"""What the cells of a group do only once, and when they must not share it."""

import gc

import pytest
import torch

from runner.records.setup import Setup
from runner.worker.check import references
from runner.worker.timing import footprint

NET = """
class build(nn.Linear):
    def __init__(self):
        super().__init__(16, 4)
        SET_UP
    def forward(self, x):
        return RESULT
"""
PLAIN = "super().forward(x)"


def net(set_up="pass", result=PLAIN):
    return NET.replace("SET_UP", set_up).replace("RESULT", result)


@pytest.fixture
def twins(monkeypatch):
    """The data type of each reference that a check builds, and the number of others that were then alive."""
    built, build = [], references.build_reference

    def counting(setup, device, dtype=None):
        gc.collect()
        alive = sum(getattr(one, "is_reference", False) for one in gc.get_objects() if isinstance(one, references.Task))
        built.append((dtype, alive))
        task = build(setup, device, dtype)
        task.is_reference = True
        return task

    monkeypatch.setattr(references, "build_reference", counting)
    return built


def test_a_pure_model_is_recorded_once_for_all_modes(in_process, twins):
    found = in_process.net(net(), "mode=eager,trace,freeze")

    assert [found.cells[name].check.inputs for name in ("trace", "freeze")] == [16, 16] and not twins


@pytest.mark.parametrize(
    ("set_up", "result"),
    [
        ("pass", f"{PLAIN} + 0 * torch.rand(1)"),
        ("self.register_buffer('seen', torch.zeros(()))", f"{PLAIN} + 0 * self.seen.add_(1)"),
        ("self.calls = []", f"{PLAIN} + 0 * len(self.calls.append(0) or '')"),
    ],
    ids=["random numbers", "a buffer", "an attribute"],
)
def test_any_other_gets_a_twin_in_the_cells_own_process(in_process, twins, set_up, result):
    assert in_process.net(net(set_up, result), "mode=eager,trace").statuses["trace"] == "ok" and twins


def test_a_constant_that_each_process_draws_anew_is_no_fault_of_the_mode(in_process):
    drawn = "import os, tempfile; self.shift = int.from_bytes(os.urandom(2), 'big')"
    once = net(f"{drawn}; self.shift = SHIFTS.setdefault(tempfile.gettempdir(), self.shift)", f"{PLAIN} + self.shift")

    trace = in_process.net(f"SHIFTS = {{}}\n{once}", "mode=eager,trace").cells["trace"]

    assert (trace.status, trace.check.method, trace.differs) == ("ok", "close", True)


def test_half_precision_is_judged_against_float32_with_one_reference_at_a_time(in_process, twins):
    coarse = net(result=f"{PLAIN} * (1.05 if torch.jit.is_tracing() else 1)")

    found = in_process.net(coarse, "mode=eager,trace", "dtype=bfloat16")

    assert "wrong" in found.statuses.values()
    assert torch.float32 in dict(twins) and torch.float64 not in dict(twins) and not any(dict(twins).values())


def test_a_reference_that_the_host_cannot_hold_is_not_built(in_process, twins, monkeypatch):
    monkeypatch.setattr(footprint, "available_bytes", lambda: 100)

    found = in_process.net(net(result=f"{PLAIN} + 0 * torch.rand(1)"), "mode=eager,trace")

    assert "not enough memory" in found.cells["trace"].unchecked and not twins


def test_a_search_exports_once_for_all_runtimes_and_quantizations(in_process, monkeypatch):
    exports, export = [], torch.export.export
    monkeypatch.setattr(torch.export, "export", lambda *args, **kwargs: exports.append(0) or export(*args, **kwargs))
    in_process.as_shipped = True

    found = in_process.net(net(), "mode=eager,onnx,openvino", "quantize=none,int8", "limit.error=0.5")

    assert [found.statuses[name] for name in found.cells if "onnx" in name] == ["ok", "ok"], found
    assert found.cells["openvino quantize=none"].deviation.same and len(exports) == 1


@pytest.mark.parametrize(("fault", "status", "inputs"), [(0, "ok", [1]), (1, "wrong", [1, 16])])
def test_long_steps_run_in_float64_only_until_rounding_explains_a_difference(
    in_process, monkeypatch, fault, status, inputs
):
    asked, exact_on = [], references.References._exact_on

    def counting(self, inputs):
        asked.append(len(self.eager.calls[inputs]))
        return exact_on(self, inputs)

    monkeypatch.setattr(references.References, "_exact_on", counting)
    monkeypatch.setattr(Setup, "spares_steps_of", lambda self, step_ms: True)
    rounded = f"{PLAIN} + 30_000 - 30_000"

    found = in_process.net(
        net(result=f"{PLAIN} + {fault} if torch.jit.is_tracing() else {rounded}"), "mode=eager,trace"
    )

    assert (found.statuses["trace"], asked) == (status, inputs)
