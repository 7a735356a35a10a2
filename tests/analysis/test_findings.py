from dataclasses import replace

import pytest

from runner.analysis import findings
from runner.records.machine import Conditions
from runner.records.parts import Mode
from runner.records.results import Group, StepTime, UnderLoad
from runner.records.samples import AllocatorCost, Deviation, Facts, Layer, Loader
from runner.records.together import Scaling
from tests.support.records import bare_cells, setup_of

TRACE = Mode("trace", "trace", torchscript=True)
JIT = {"fused_groups": 0, "differentiated_graphs": 0, "cpu_fuser": False}
BREAK = {"place": "net.py:9", "line": "x.tolist()", "reason": "tolist"}
RECOMPILE = {"place": "net.py:7", "reason": "size mismatch"}


def found(facts=None, setup=None, conditions=None, **fields):
    (cell,) = bare_cells("a")
    usual = {
        "status": "ok",
        "steady": True,
        "step_ms": StepTime(10, 9, 11, 12, 13),
        "first_calls_ms": [30, 11, 10],
        "environment": {"torch": "2.14.1", "cores": 2, "os": "Linux-with-glibc2.36"},
        "facts": Facts(**{"rows": 1} | (facts or {})),
        "setup": replace(cell.setup, **(setup or {})),
    }
    cell = replace(cell, **usual | fields)
    return {f.code: f for f in findings.of(cell, Group("g", conditions=Conditions(**conditions or {})), [cell])}


GENERATING = setup_of("model=hf", "model.name=any", "task=generate").task
PHASES = {"forward": 4, "backward": 6}
# code: a cell where it must fire, and a like one where it must not
CASES = {
    "loader_bound": (
        {"facts": {"loader": Loader(2, 100)}, "phases_ms": {"data": 6, "forward": 4}},
        {"facts": {"loader": Loader(2, 100)}, "phases_ms": {"data": 1, "forward": 9}},
    ),
    "second_call_spike": (
        {"setup": {"mode": TRACE}, "first_calls_ms": [30, 90, 10]},
        {"setup": {"mode": TRACE}, "first_calls_ms": [300, 14, 10]},
    ),
    "busy_machine": (
        {"conditions": {"crowded": True}, "axes": {"device": "cpu", "threads": 2}},
        {"conditions": {"crowded": False}, "axes": {"device": "cpu", "threads": 2}},
    ),
    "ranks_share_rows": ({"facts": {"same_rows": True, "processes": 2}}, {"facts": {"processes": 2}}),
    "moves_with_load": ({"under_load": UnderLoad(1.04, 1.12, 1.4, 48)}, {}),
    "gpu_not_used": ({"environment": {"unused_gpu": "its driver is old"}}, {"environment": {}}),
    "device_nearly_full": ({"device_nearly_full": True}, {"peak_device_memory_mb": 70_000}),
    "cuda_graphs_skipped": ({"facts": {"mode": {"cuda_graph_skips": 2}}}, {"facts": {"mode": {"cuda_graph_skips": 0}}}),
    "no_steady_state": ({"drift": 0.3}, {"steady": None}),
    "no_fusion": ({"facts": {"mode": JIT}}, {"facts": {"mode": JIT | {"fused_groups": 3}}}),
    "torchscript_deprecated": (
        {"facts": {"deprecations": ["`torch.jit.trace` is deprecated"]}},
        {"facts": {"deprecations": ["weight_norm is deprecated"]}},
    ),
    "unsynchronized_timing": (
        {"phases_ms": PHASES, "unsynchronized_phases_ms": {"forward": 0.2, "backward": 9.8}},
        {"phases_ms": PHASES, "unsynchronized_phases_ms": {"forward": 3.9, "backward": 6}},
    ),
    "dataset_requires_grad": (
        {"setup": {"requires_grad": "always"}, "phases_ms": {"forward": 1, "backward": 30}},
        {"setup": {"requires_grad": "always"}, "phases_ms": PHASES},
    ),
    "needless_graph": (
        {"setup": {"requires_grad": "params"}, "facts": {"output_requires_grad": True, "gradients_expected": True}},
        {"setup": {"requires_grad": "params"}, "facts": {"gradients_expected": True}},
    ),
    "requires_grad_leak": (
        {"facts": {"output_requires_grad": True}},
        {"facts": {"output_requires_grad": True, "gradients_expected": True}},
    ),
    "slow_backward_layer": (
        {"layers": [Layer("a", 1, 2), Layer("b", 0.1, 5)], "slowest_backward": "b"},
        {"layers": [Layer("a", 1, 2), Layer("b", 4, 9)], "slowest_backward": "b"},
    ),
    "graph_break": (
        {"facts": {"mode": {"graphs": 2, "graph_breaks": [BREAK]}}},
        {"facts": {"mode": {"graphs": 1, "graph_breaks": []}}},
    ),
    "recompiles": (
        {"facts": {"mode": {"recompiles": [RECOMPILE], "hit_recompile_limit": False}}},
        {"facts": {"mode": {"recompiles": [], "hit_recompile_limit": False}}},
    ),
    "subnormal_weights": (
        {"facts": {"subnormal_shares": {"0": 0.5}}},
        {"facts": {"subnormal_shares": {"0": 0.5}}, "axes": {"device": "cuda:0"}},
    ),
    "batch_size_ignored": ({"facts": {"batch_size_used": False}}, {}),
    "page_faults": ({"page_fault_share": 0.3}, {"page_fault_share": 0.02}),
    "noisy_machine": ({"conditions": {"other_cores": 0.6}}, {"conditions": {"other_cores": 0.05, "load": 2}}),
    "results_differ": ({"deviation": Deviation(0.3, False)}, {"deviation": Deviation(1e-6, True)}),
    "debug_switch": ({"facts": {"debug_switches": ["anomaly_detection"]}}, {}),
    "compiled_inside": ({"facts": {"compiled_inside": ["torch.compile"]}}, {}),
    "remembers_inputs": ({"repeat_speedup": 30}, {}),
    "periodic_cost": ({"step_ms": StepTime(10, 9, 11, 12, 90, 25)}, {"step_ms": StepTime(10, 9, 11, 12, 90, 10.2)}),
    "lagging_rank": ({"scaling": Scaling(rank_ms=[10, 13], lagging_rank=1)}, {"scaling": Scaling(rank_ms=[10, 11])}),
    "ranks_train_apart": ({"facts": {"weights_apart": True}}, {}),
    "one_prompt_length": (
        {"setup": {"task": GENERATING}, "environment": {"gpu": "H100"}},
        {"setup": {"task": GENERATING}, "environment": {"gpu": None}},
    ),
    "rare_pause": ({"left_out_ms": 900}, {}),
    "throttled": ({"conditions": {"gpu_throttling": ["heat"]}}, {"conditions": {"gpu_clocks_mhz": [900, 1800]}}),
}


@pytest.mark.parametrize("code", sorted({*CASES, *findings.CODES}))
def test_it_fires_where_it_must_and_nowhere_else(code):
    fires, silent = CASES[code]
    assert list(found(**fires)) == [code]
    assert found(**silent) == {}


def test_advice_is_never_what_the_cell_already_does():
    spike = found(setup={"mode": TRACE, "bailout_depth": 0}, first_calls_ms=[30, 90, 10])["second_call_spike"]
    assert "depth" not in spike.advice


@pytest.mark.parametrize(("share", "faults", "fires"), [(0.3, 2300, True), (0.02, 2300, False), (0.5, 20, False)])
def test_with_a_steady_allocator_page_faults_says_what_the_systems_can_cost(share, faults, fires):
    finding = found(facts={"allocator_cost": AllocatorCost(share, faults)}).get("page_faults")
    assert bool(finding and "30% longer" in finding.message and "MALLOC_TRIM_THRESHOLD_=" in finding.advice) == fires


def test_noise_is_judged_against_the_cores_that_we_may_run_on():
    host = {"environment": {"torch": "2.14.1", "cores": 64}}
    assert "noisy_machine" in found(conditions={"other_cores": 0.6, "watched_cores": 2}, **host)
