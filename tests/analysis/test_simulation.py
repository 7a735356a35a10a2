"""The whole method, on machines whose truth is scripted."""

import math
import random

import pytest
from scipy import stats

from tests.support.scripted import ScriptedTestbed, measure, steady

TRIALS = 100


def bursts(seed):
    return lambda seconds: 1.6 if random.Random(hash((seed, int(seconds * 3)))).random() < 0.3 else 1


MACHINES = {
    "drift": lambda seed: {"jitter": 0.02, "slowdown": lambda seconds: 1 + 0.3 * math.sin(seconds / 2 + seed)},
    "bursts": lambda seed: {"jitter": 0.02, "slowdown": bursts(seed)},
    "heavy tails": lambda seed: {"jitter": 0.05, "by_process": 0.005, "outliers": 0.05},
    "offsets by process": lambda seed: {"jitter": 0.01, "by_process": 0.012},
    "offsets by template": lambda seed: {"jitter": 0.01, "by_process": 0.003, "by_template": 0.008},
}


@pytest.mark.slow
@pytest.mark.parametrize("machine", MACHINES)
def test_intervals_hold_the_truth_and_verdicts_are_not_invented(machine):
    sites = (ScriptedTestbed(steady(a=10, b=10, c=10.5), seed, **MACHINES[machine](seed)) for seed in range(TRIALS))
    trials = [measure(testbed, "abc") for testbed in sites]
    identical, slower = ([trial[name].speedup for trial in trials] for name in "bc")

    assert sum(s.low <= 1 <= s.high for s in identical) >= 0.9 * TRIALS
    assert sum(s.low <= 1 / 1.05 <= s.high for s in slower) >= 0.9 * TRIALS
    assert sum(s.verdict in ("faster", "slower") for s in identical) <= 0.01 * TRIALS
    assert sum(s.verdict == "slower" for s in slower) >= 0.8 * TRIALS  # not bought by never deciding
    assert not any(s.verdict == "faster" for s in slower)


@pytest.mark.slow
@pytest.mark.parametrize("noise", [{"by_process": 0.08, "outliers": 0.05}, {"by_process": 0.03, "by_template": 0.04}])
def test_noise_far_above_the_margin_invents_no_verdict_though_no_monitor_sees_it(noise):
    sites = (ScriptedTestbed(lambda name, call: 100, seed, jitter=0.2, **noise) for seed in range(60))
    speedups = [
        cell.speedup for testbed in sites for cell in measure(testbed, "abcdef", budget_s=3).values() if cell.speedup
    ]
    assert sum(speedup.verdict in ("faster", "slower") for speedup in speedups) <= 0.01 * len(speedups)


@pytest.mark.slow
@pytest.mark.parametrize("noisy", "ab")
def test_a_cell_that_is_noisier_than_the_others_gets_no_false_verdict_from_their_calm(noisy):
    sites = (ScriptedTestbed(lambda *_: 100, seed, by_process=0.04, noisier={noisy: 3}) for seed in range(300))
    speedups = [measure(testbed, "abc", budget_s=1, min_rounds=2)["b"].speedup for testbed in sites]
    assert sum(speedup.verdict != "inconclusive" for speedup in speedups) <= stats.binom.ppf(0.999, 300, 0.005)
    assert sum(speedup.low <= 1 <= speedup.high for speedup in speedups) >= 0.91 * len(speedups)


def swinging(seconds):
    return 1.3 + 0.3 * math.sin(seconds)


@pytest.mark.parametrize("moves", [True, False])
def test_a_speedup_that_moves_with_the_load_is_said_to(moves):
    def step_ms(name, call):
        return 10 * swinging(testbed.now_s()) ** (0.3 * moves) if name == "a" else 8

    testbed = ScriptedTestbed(step_ms, jitter=0.03, by_process=0.005, slowdown=swinging, noisier={"a": 2})
    cell = measure(testbed)["b"]
    assert [finding.code for finding in cell.findings] == ["moves_with_load"] * moves
    assert not moves or cell.under_load.loaded / cell.under_load.calm == pytest.approx(1.13, abs=0.04)


def test_an_unlucky_process_is_not_load():
    sites = (ScriptedTestbed(steady(a=20, b=20), seed, jitter=0.05, outliers=0.15) for seed in range(20))
    assert not any(measure(testbed, budget_s=3)["b"].under_load for testbed in sites)


def test_step_times_agree_with_the_speedup_beside_them():
    cells = measure(ScriptedTestbed(steady(a=10, b=9), jitter=0.05, by_process=0.02, slowdown=bursts(0)))
    assert cells["a"].step_ms.mean / cells["b"].step_ms.mean == pytest.approx(cells["b"].speedup.value)


def pausing(is_slow, pause_ms):
    return lambda name, call: 1 if name == "a" else 0.5 + pause_ms * is_slow(call)


@pytest.mark.parametrize("effort", [{}, {"budget_s": 1, "max_sets": 6, "set_ms": 40, "turn_ms": 10, "min_rounds": 3}])
@pytest.mark.parametrize("period", [2, 10, 50])
def test_a_periodic_cost_is_part_of_the_speed(period, effort):
    testbed = ScriptedTestbed(pausing(lambda call: call % period == period - 1, 2 * period), jitter=0.03)
    cell = measure(testbed, **effort)["b"]
    assert (cell.speedup.value, cell.speedup.verdict, cell.period) == (pytest.approx(0.4, rel=0.03), "slower", period)
    assert cell.samples_per_s == pytest.approx(1000 / cell.step_ms.mean) == pytest.approx(400, rel=0.03)
    assert period == 2 or [finding.code for finding in cell.findings] == ["periodic_cost"]


def test_so_is_one_of_a_few_per_cent_in_long_steps():
    testbed = ScriptedTestbed(lambda name, call: 100 + 50 * (name == "b" and call % 10 == 0), jitter=0.03)
    assert measure(testbed)["b"].speedup.value == pytest.approx(1 / 1.05, rel=0.01)


@pytest.mark.parametrize("names", ["ab", "ba", "b"])
def test_and_so_are_pauses_that_keep_no_count(names):
    chance = random.Random(0)
    cell = measure(ScriptedTestbed(pausing(lambda call: chance.random() < 0.1, 20), jitter=0.03), names)["b"]
    assert (cell.step_ms.mean, cell.period) == (pytest.approx(2.5, rel=0.15), None)
    assert [finding.code for finding in cell.findings] == ["periodic_cost"]


def test_pauses_too_rare_to_be_in_every_set_let_no_cell_win_unremarked():
    remarks = []
    for seed in range(5):
        chance = random.Random(seed)
        testbed = ScriptedTestbed(pausing(lambda call, chance=chance: chance.random() < 0.001, 2000), seed, jitter=0.03)
        cell = measure(testbed)["b"]
        remarks.append("rare_pause" in [finding.code for finding in cell.findings])
        assert cell.speedup.verdict != "faster" or remarks[-1]
    assert sum(remarks) <= 1  # only where a single pause was seen


def test_the_machines_hiccups_are_not():
    chance = random.Random(0)
    testbed = ScriptedTestbed(lambda name, call: 1 + 30 * (chance.random() < 0.002), jitter=0.03)
    cells = measure(testbed)
    assert [cell.step_ms.mean for cell in cells.values()] == pytest.approx([1, 1], rel=0.01)
    assert (cells["b"].speedup.verdict, cells["a"].findings, cells["b"].findings) == ("same", [], [])


def test_rounds_in_which_a_replicate_is_still_waking_up_do_not_count():
    testbed = ScriptedTestbed(lambda name, call: 100 * (1.3 if name == "b" and 8 <= call < 10 else 1))
    testbed.on_request = lambda name, do: [setattr(one, "calls_made", 8) for one in testbed.alive if do == "usage"]
    cell = measure(testbed, budget_s=0.1)["b"]
    assert (cell.speedup.value, cell.step_ms.p99) == pytest.approx((1, 100))


def test_a_busy_machine_does_not_make_a_model_unsteady():
    sites = (ScriptedTestbed(steady(a=10, b=10), seed, jitter=0.3, slowdown=bursts(seed)) for seed in range(20))
    assert not [cell for testbed in sites for cell in measure(testbed, warmup_s=0.05).values() if cell.steady is False]


def test_a_slow_warm_up_is_kept_out_of_the_step_time():
    testbed = ScriptedTestbed(lambda name, call: [90, 400, 40, 25, 15][call] if name == "b" and call < 5 else 10)
    cell = measure(testbed)["b"]
    assert cell.step_ms.median == cell.step_ms.p99 == pytest.approx(10)
    assert cell.first_calls_ms[:3] == [90, 400, 40]
    assert cell.steady


def test_a_cell_that_keeps_slowing_says_so():
    cells = measure(ScriptedTestbed(lambda name, call: 5 * (1 + (0.01 * call if name == "b" else 0)), jitter=0.02))
    assert [finding.code for finding in cells["b"].findings] == ["no_steady_state"]
    assert cells["a"].findings == []


def test_break_even_counts_preparation_and_warm_up():
    testbed = ScriptedTestbed(lambda name, call: 10 if name == "a" else 12 if name == "c" else 108 if call == 1 else 8)
    testbed.prepare_ms = lambda name: 300 if name == "b" else 0
    cells = measure(testbed, "abc")
    assert cells["b"].break_even_steps == pytest.approx((300 + 100) / (10 - 8), abs=1)
    assert cells["c"].break_even_steps is None
