"""The whole method, on machines whose truth is scripted."""

import dataclasses
import math
import random

import pytest

from runner.analysis.summary import summarize
from runner.records.machine import Conditions
from runner.records.results import Group
from tests.support.records import bare_cells
from tests.support.scripted import ScriptedSite, measure, schedule, steady

TRIALS = 150


def bursts(seed):
    return lambda seconds: 1.6 if random.Random(hash((seed, int(seconds * 3)))).random() < 0.3 else 1


MACHINES = {
    "drift": lambda seed: {"jitter": 0.02, "slowdown": lambda seconds: 1 + 0.3 * math.sin(seconds / 2 + seed)},
    "bursts": lambda seed: {"jitter": 0.02, "slowdown": bursts(seed)},
    "heavy tails": lambda seed: {"jitter": 0.05, "by_process": 0.005, "outliers": 0.05},
    "offsets by process": lambda seed: {"jitter": 0.01, "by_process": 0.012},
    "offsets by template": lambda seed: {"jitter": 0.01, "by_process": 0.003, "by_template": 0.008},
}


@pytest.mark.parametrize("machine", MACHINES)
def test_intervals_hold_the_truth_and_verdicts_are_not_invented(machine):
    sites = (ScriptedSite(steady(a=10, b=10, c=10.5), seed, **MACHINES[machine](seed)) for seed in range(TRIALS))
    trials = [measure(site, "abc") for site in sites]
    identical, slower = ([trial[name].speedup for trial in trials] for name in "bc")

    assert sum(s.low <= 1 <= s.high for s in identical) >= 0.9 * TRIALS
    assert sum(s.low <= 1 / 1.05 <= s.high for s in slower) >= 0.9 * TRIALS
    assert sum(s.verdict in ("faster", "slower") for s in identical) <= 0.01 * TRIALS
    assert sum(s.verdict == "slower" for s in slower) >= 0.8 * TRIALS  # not bought by never deciding
    assert not any(s.verdict == "faster" for s in slower)


def test_noise_far_above_the_margin_invents_no_verdict_once_other_load_is_seen():
    cells, invented = bare_cells("abcdef"), {0.0: 0, 0.5: 0}
    for seed in range(100):
        site = ScriptedSite(lambda name, call: 100, seed, jitter=0.2, by_process=0.08, outliers=0.05)
        samples = schedule(cells, site)
        for other_cores in invented:
            seen = dataclasses.replace(samples, conditions=Conditions(other_cores=other_cores))
            compared = summarize(Group("g", asked_baseline="a"), cells, seen)[1][1:]
            invented[other_cores] += sum(cell.speedup.verdict in ("faster", "slower") for cell in compared)

    assert invented[0.5] <= 0.01 * 500 < invented[0.0]


def test_a_slow_warm_up_is_kept_out_of_the_step_time():
    site = ScriptedSite(lambda name, call: [90, 400, 40, 25, 15][call] if name == "b" and call < 5 else 10)
    cell = measure(site)["b"]
    assert cell.step_ms.median == cell.step_ms.p99 == pytest.approx(10)
    assert cell.first_calls_ms[:3] == [90, 400, 40]
    assert cell.steady


def test_a_cell_that_keeps_slowing_says_so():
    cells = measure(ScriptedSite(lambda name, call: 5 * (1 + (0.01 * call if name == "b" else 0)), jitter=0.02))
    assert [finding.code for finding in cells["b"].findings] == ["no_steady_state"]
    assert cells["a"].findings == []


def test_break_even_counts_preparation_and_warm_up():
    site = ScriptedSite(lambda name, call: 10 if name == "a" else 12 if name == "c" else 108 if call == 1 else 8)
    site.prepare_ms = lambda name: 300 if name == "b" else 0
    cells = measure(site, "abc")
    assert cells["b"].break_even_steps == pytest.approx((300 + 100) / (10 - 8), abs=1)
    assert cells["c"].break_even_steps is None
