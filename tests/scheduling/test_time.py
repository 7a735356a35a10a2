"""When a group gets more time than its budget, and when less."""

from dataclasses import replace

import pytest

from runner.analysis.summary import summarize
from runner.processes.connection import OutOfTimeError
from runner.records.machine import Conditions
from runner.records.results import Group
from runner.records.samples import AllocatorCost
from tests.support.racing import candidates, race
from tests.support.records import bare_cells
from tests.support.scripted import QuietMonitor, ScriptedTestbed, measure, scheduler, steady


class CrowdedMonitor(QuietMonitor):
    def is_crowded(self):
        return True

    def conditions(self):
        return Conditions(other_cores=1.5, watched_cores=2, crowded=True)


def nearly_decided(seed):
    return ScriptedTestbed(steady(a=25, b=23.5), seed, by_process=0.02)


def test_overtime_settles_what_the_budget_left_open_and_at_most_doubles_the_sets():
    def run(**effort):
        return [measure(nearly_decided(seed), budget_s=1, **effort)["b"] for seed in range(40)]

    without, with_overtime = run(overtime=False), run()
    assert sum(cell.verdict == "faster" for cell in without) < 16
    assert sum(cell.verdict == "faster" for cell in with_overtime) > 26
    for before, after in zip(without, with_overtime, strict=True):
        assert after.replicates - after.overtime_sets == before.replicates == 6
        assert after.overtime_sets in ((0,) if before.verdict == "faster" else (0, 3, 6))


def test_a_comparison_that_it_would_not_settle_gets_none():
    cells = [measure(ScriptedTestbed(steady(a=25, b=25), seed, by_process=0.1), budget_s=1)["b"] for seed in range(40)]
    assert sum(cell.verdict == "inconclusive" for cell in cells) >= 39
    assert sum(cell.overtime_sets > 0 for cell in cells) <= 4  # one in twenty leans by chance


def test_only_the_open_cells_and_the_baseline_get_it():
    sites = (ScriptedTestbed(steady(a=25, b=23.7, c=12), seed, by_process=0.02) for seed in range(10))
    extra = [[cell.overtime_sets for cell in measure(testbed, "abc", budget_s=1).values()] for testbed in sites]
    assert all(a == b and not c for a, b, c in extra)
    assert any(b for _, b, _ in extra)


def test_it_keeps_to_max_sets():
    assert max(measure(nearly_decided(seed), budget_s=1, max_sets=8)["b"].replicates for seed in range(20)) == 8


def test_resuming_in_overtime_buys_no_further_looks():
    cells, kept = bare_cells("ab", budget_s=1), []
    for seed in range(20):
        scheduler(cells, nearly_decided(seed)).run(keep=lambda samples, number: kept.append(samples))
    late = [samples for samples in kept if len(samples.cells["b"].replicates) == 10]
    resumed = [scheduler(cells, nearly_decided(0)).add_to(samples).run().cells["b"] for samples in late]
    assert {(cell.overtime_from, len(cell.replicates)) for cell in resumed} == {(6, 12)}


def test_a_busy_machine_gets_no_more_time_for_its_long_steps_and_no_finding_that_rests_on_them():
    def run(monitor):
        testbed = ScriptedTestbed(steady(a=400, b=200), jitter=0.3)
        cells = [replace(cell, axes=cell.axes | {"threads": 2}) for cell in bare_cells("ab")]
        samples = scheduler(cells, testbed, monitor).run()
        slow = samples.cells["b"]
        samples.cells["b"] = replace(slow, facts=replace(slow.facts, allocator_cost=AllocatorCost(1.39, 3000)))
        return testbed.now_s(), summarize(Group("g"), cells, samples)[1][1]

    (free_s, free), (busy_s, busy) = run(QuietMonitor()), run(CrowdedMonitor())
    assert busy_s < free_s / 2
    assert [finding.code for finding in free.findings] == ["page_faults"]
    assert ([finding.code for finding in busy.findings], busy.break_even_steps) == (["busy_machine"], None)


@pytest.mark.parametrize(("step_ms", "sets", "stopped"), [(10, 6, "time"), (150, 2, "limit")])
def test_a_time_limit_shortens_the_sets_and_then_drops_some(step_ms, sets, stopped):
    testbed = ScriptedTestbed(steady(a=step_ms, b=step_ms), by_process=0.1)
    samples = scheduler(bare_cells("ab"), testbed, end_s=11).run()
    assert testbed.now_s() <= 11
    assert len(samples.cells["b"].replicates) >= sets
    assert samples.stopped == stopped


def test_at_the_deadline_the_finished_sets_are_the_answer():
    testbed = ScriptedTestbed(steady(a=10, b=5))

    def on_request(name, do):
        if testbed.requests["a", "usage"] > 6:
            raise OutOfTimeError

    testbed.on_request = on_request
    samples = scheduler(bare_cells("ab"), testbed).run()
    assert (samples.stopped, len(samples.cells["b"].replicates), testbed.alive) == ("limit", 3, set())


def long_race(seed, **step_ms):
    testbed = ScriptedTestbed(steady(**step_ms), seed, jitter=0.01, by_process=0.01)
    stages = [[cell] for cell in candidates(step_ms, time_s=240)]
    return race(testbed, *stages, limit_s=240), testbed


def test_steps_of_seconds_give_a_confirmed_answer_within_the_limit():
    found, testbed = long_race(0, a=4000, b=2000, c=3000)

    best = found.best()
    assert (best.cell, best.confirmed, len(found.cells)) == ("b", True, 3) and testbed.now_s() < 240
    assert best.speedup.low < 2 < best.speedup.high


def test_the_likeliest_winner_is_tried_before_time_is_kept_for_its_folder():
    testbed = ScriptedTestbed(steady(a=9000, b=4000, c=9000), jitter=0.01)
    stages = [[cell] for cell in candidates("abc", time_s=150)]

    best = race(testbed, *stages, limit_s=150).best()

    assert best.cell == "b" and testbed.now_s() < 150


def test_a_clear_lead_is_confirmed_from_few_long_steps_on_a_noisy_machine():
    def is_confirmed(seed):
        testbed = ScriptedTestbed(steady(a=4000, b=2000), seed, jitter=0.08, by_template=0.02)
        stages = [[cell] for cell in candidates("ab", time_s=170, templates=4)]
        return race(testbed, *stages, limit_s=170).best().confirmed

    assert sum(map(is_confirmed, range(100))) >= 90  # 76 with sets from four templates


def test_a_noisy_machine_gets_more_time_for_confirming_and_less_for_other_candidates():
    def is_confirmed(seed):
        step_ms = {"a": 1000, "b": 620} | dict.fromkeys("cdefghijkl", 950)
        testbed = ScriptedTestbed(steady(**step_ms), seed, jitter=0.1)
        stages = [[cell] for cell in candidates(step_ms, time_s=100)]
        return race(testbed, *stages, limit_s=100).best().confirmed

    assert sum(map(is_confirmed, range(50))) >= 45  # 35 with time kept for five sets, whatever the noise


def test_so_few_steps_name_no_winner_among_equals():
    winners = [long_race(seed, a=4000, b=4000, c=4000)[0].best().cell for seed in range(100)]

    assert sum(winner in ("b", "c") for winner in winners) <= 1


def test_a_short_warm_up_goes_on_while_the_calls_get_faster():
    testbed = ScriptedTestbed(lambda name, call: 1000 * [9, 3, 2, 2][min(call, 3)])

    (cell,) = race(testbed, candidates("a", time_s=240), limit_s=240).cells

    assert cell.step_ms.median == pytest.approx(2000) and cell.step_ms.p99 == pytest.approx(2000)


def test_more_time_goes_first_to_the_leader_that_the_last_search_left_unconfirmed():
    step_ms = {"a": 2000, "b": 1100, "c": 2000}
    cells = candidates(step_ms, time_s=80)
    first = race(ScriptedTestbed(steady(**step_ms), jitter=0.01), *([cell] for cell in cells[:2]))

    testbed = ScriptedTestbed(steady(**step_ms), jitter=0.01)
    testbed.build_ms = lambda name: 35_000 * (name == "c")
    best = race(testbed, *([cell] for cell in cells), inherited=first.samples().cells, limit_s=80).best()

    assert (best.cell, best.confirmed) == ("b", True)
