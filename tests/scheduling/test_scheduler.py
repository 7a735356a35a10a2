from dataclasses import replace
from statistics import median

import pytest

from runner.analysis.summary import summarize
from runner.processes.connection import PausedError
from runner.records.errors import CellError, UserError
from runner.records.parts import Mode
from runner.records.results import Group
from tests.support.records import bare_cells
from tests.support.scripted import ScriptedReplicate, ScriptedTestbed, measure, schedule, scheduler, steady


def failing(testbed, who, when, error):
    def on_request(name, do):
        if (name, do) == (who, when):
            raise error

    testbed.on_request = on_request
    return testbed


def test_drift_does_not_look_like_a_speedup():
    speedup = measure(ScriptedTestbed(steady(a=10, b=10), slowdown=lambda seconds: 1 + 0.1 * seconds))["b"].speedup
    assert speedup.value == pytest.approx(1, abs=0.003)
    assert speedup.verdict == "same"


@pytest.mark.parametrize(("cold_ms", "sets_with_lead_ins"), [(0, 1), (5, 6), (15, 6)])
def test_a_cell_that_suffers_from_cold_caches_is_timed_warm(cold_ms, sets_with_lead_ins):
    is_cold = []
    testbed = ScriptedTestbed(lambda name, _: 60 if name == "a" else 20 + cold_ms * bool(is_cold and is_cold.pop()))
    testbed.on_request = lambda name, method: (name, method) == ("b", "turn") and is_cold.append(True)
    cells = bare_cells("ab", min_sets=6, max_sets=6)

    samples = schedule(cells, testbed)

    assert summarize(Group("g"), cells, samples)[1][1].speedup.value == pytest.approx(3, rel=0.005)
    for cell in samples.cells.values():
        assert sum(bool(one.lead_ins_ms) for one in cell.replicates) == sets_with_lead_ins


@pytest.mark.parametrize(("slow_calls", "later_calls"), [(0, 3), (2, 3), (5, 9)])
def test_the_first_replicate_shows_how_long_the_others_warm_up(slow_calls, later_calls):
    testbed = ScriptedTestbed(lambda name, call: 30 * 2 ** max(0, slow_calls - call))
    _, *later = schedule(bare_cells("a"), testbed).cells["a"].replicates
    assert {(one.settled_at, len(one.calls_ms)) for one in later} == {(slow_calls, later_calls)}


def test_one_noisy_warm_up_does_not_lengthen_all_the_later_ones():
    testbed = ScriptedTestbed(lambda name, call: 30 * (2 if call < 4 and not testbed.turns else 1))
    _, *later = schedule(bare_cells("a"), testbed).cells["a"].replicates
    assert [len(one.calls_ms) for one in later[:3]] == [7, 3, 3]


def test_calls_that_only_grow_the_heap_are_not_made_twice(monkeypatch):
    def until_grown(replicate, count, duration_ms):
        return replicate.run(max(count, 10 - replicate.calls_made), duration_ms)

    monkeypatch.setattr(ScriptedReplicate, "calls", until_grown)
    testbed = ScriptedTestbed(lambda name, call: 45 if call < 8 else 30)
    first, *later = schedule(bare_cells("a"), testbed).cells["a"].replicates
    assert (first.settled_at, {len(one.calls_ms) for one in later}) == (8, {10})


def test_if_it_never_settles_the_others_find_out_for_themselves():
    testbed = ScriptedTestbed(lambda name, call: 10 * (1 if testbed.turns else 1.2**call))
    first, *later = schedule(bare_cells("a"), testbed).cells["a"].replicates
    assert (first.settled_at, {one.settled_at for one in later}) == (None, {0})


@pytest.mark.parametrize("slow_place", [0, 1])
def test_a_cost_of_every_second_call_does_not_hide_in_the_lead_ins(slow_place):
    testbed = ScriptedTestbed(lambda name, call: 60 if name == "a" else 40 if call % 2 == slow_place else 20)
    assert measure(testbed)["b"].speedup.value == pytest.approx(2, rel=0.005)


def test_every_round_has_each_cell_once_in_a_new_order():
    testbed = ScriptedTestbed(steady(a=10, b=10, c=10))
    measure(testbed, "abc")
    rounds = {tuple(testbed.turns[start : start + 3]) for start in range(0, len(testbed.turns), 3)}
    assert len(rounds) == 6
    assert all(sorted(order) == ["a", "b", "c"] for order in rounds)
    assert not testbed.alive


@pytest.mark.parametrize(
    ("step_ms", "noise", "effort", "stopped", "replicates"),
    [
        (10, 0, {}, "precise", 6),
        (10, 0.1, {"budget_s": 30, "max_sets": 6}, "max_sets", 6),
        (10, 0.1, {"max_sets": 3}, "max_sets", 3),
        (8000, 0, {}, "long_steps", 3),
    ],
)
def test_why_it_stops(step_ms, noise, effort, stopped, replicates):
    cell = measure(ScriptedTestbed(steady(a=step_ms, b=step_ms), by_process=noise), **effort)["b"]
    assert (cell.stopped, cell.replicates) == (stopped, replicates)


def test_a_large_difference_does_not_stop_it_early():
    cell = measure(ScriptedTestbed(steady(a=10, b=5), by_process=0.05))["b"]
    assert (cell.speedup.verdict, cell.stopped) == ("faster", "time")


@pytest.mark.parametrize("stage", ["start", "calls", "turn", "facts", "check"])
def test_when_the_baseline_fails_the_next_cell_takes_its_place(stage):
    testbed = failing(ScriptedTestbed(steady(a=10, b=10, c=5)), "a", stage, CellError("failed", "scripted"))
    cells = measure(testbed, "abc")
    assert (cells["a"].status, cells["a"].step_ms, cells["b"].speedup) == ("failed", None, None)
    assert (cells["c"].speedup.baseline, cells["c"].speedup.value) == ("b", pytest.approx(2))


def test_a_group_too_large_for_memory_runs_in_heats_with_the_baseline():
    testbed = ScriptedTestbed(steady(a=12, b=6, c=4, d=3, e=2), room=3)
    cells = measure(testbed, "abcde")
    assert [cells[name].speedup.value for name in "bcde"] == pytest.approx([2, 3, 4, 6])
    assert all(cells[name].took_turns for name in "bcde")


def test_where_only_one_fits_replicates_alternate_and_say_so():
    cell = measure(ScriptedTestbed(steady(a=10, b=5), room=1))["b"]
    assert (cell.status, cell.took_turns, cell.speedup.value) == ("ok", False, pytest.approx(2))


def test_oom_is_said_only_of_a_cell_that_fails_alone():
    testbed = failing(ScriptedTestbed(steady(a=10, b=10, c=5)), "b", "calls", CellError("oom", "scripted"))
    cells = measure(testbed, "abc")
    assert [cell.status for cell in cells.values()] == ["ok", "oom", "ok"]
    assert testbed.requests["b", "calls"] == 2
    assert cells["c"].took_turns


def test_a_set_that_was_paused_is_measured_again():
    testbed = ScriptedTestbed(steady(a=10, b=10))

    def on_request(name, do):
        if (name, do, testbed.requests[name, do]) == ("b", "turn", 20):
            raise PausedError

    testbed.on_request = on_request
    cell = measure(testbed)["b"]
    assert (cell.replicates, testbed.requests["b", "usage"]) == (6, 13)
    assert not testbed.alive


def test_a_machine_that_keeps_standing_still_ends_the_sweep_with_a_message():
    with pytest.raises(UserError, match="paused 5 times"):
        measure(failing(ScriptedTestbed(steady(a=10, b=10)), "b", "turn", PausedError()))


@pytest.mark.parametrize("request_", ["start", "check"])
def test_what_is_done_only_once_costs_no_sets(request_):
    def sets(once_ms):
        testbed = ScriptedTestbed(steady(a=10, b=10), by_process=0.05)

        def on_request(name, do):
            if (name, do) == ("b", request_) and not testbed.requests[name, "facts" if do == "start" else "never"]:
                testbed.clock_ms += once_ms

        testbed.on_request = on_request
        cells = bare_cells("ab")
        cells[1] = replace(cells[1], setup=replace(cells[1].setup, mode=Mode("compile", "compile", compiles=True)))
        return len(schedule(cells, testbed).cells["b"].replicates)

    assert sets(60_000) == sets(0) > 10


def test_rounds_are_traded_against_sets_by_their_cost_and_noise():
    def rounds(start_ms, **noise):
        testbed = ScriptedTestbed(steady(a=20, b=20), **noise)
        testbed.on_request = lambda name, do: setattr(
            testbed, "clock_ms", testbed.clock_ms + start_ms * (do == "start")
        )
        return len(schedule(bare_cells("ab", budget_s=20, max_sets=100), testbed).cells["b"].replicates[-1].turns_ms)

    assert rounds(400, jitter=0.1) > rounds(400, jitter=0.01, by_process=0.05)
    assert rounds(400, jitter=0.1) > rounds(0, jitter=0.1)


@pytest.mark.slow
def test_a_large_group_is_as_precise_as_a_small_one():
    def half_width(names, seed):
        testbed = ScriptedTestbed(lambda name, call: 20, seed, jitter=0.08, by_process=0.01)
        cells = measure(testbed, names, overtime=False).values()
        return median(cell.speedup.high / cell.speedup.value - 1 for cell in cells if cell.speedup)

    large, small = (
        median(half_width(names, seed) for seed in range(count))
        for names, count in (("abcdefghijklmnopqr", 3), ("ab", 30))
    )
    assert large < 1.15 * small


def test_no_more_are_started_than_there_is_memory_for():
    testbed = ScriptedTestbed(steady(a=12, b=6, c=4, d=3, e=2))
    testbed.free_mb = 35
    assert measure(testbed, "abcde")["e"].speedup.value == pytest.approx(6)
    assert testbed.most_alive == 3


def test_a_groups_samples_can_grow():
    testbed = ScriptedTestbed(steady(a=10, b=5), by_process=0.1)
    earlier = schedule(bare_cells("ab", max_sets=3, budget_s=1), testbed)
    grown = scheduler(bare_cells("ab", min_sets=8, max_sets=8), testbed).add_to(earlier).run().cells["b"]
    assert grown.replicates[:3] == earlier.cells["b"].replicates
    assert [(one.set, one.heat) for one in grown.replicates] == [(number, number) for number in range(8)]
    assert testbed.requests["b", "check"] == 1


def test_a_resumed_group_of_long_steps_gets_as_many_sets_as_one_that_ran_through():
    def testbed():
        return ScriptedTestbed(steady(a=100, b=100), by_process=0.1)

    kept = []
    whole = scheduler(bare_cells("ab"), testbed()).run(keep=lambda samples, number: kept.append(samples))
    resumed = scheduler(bare_cells("ab"), testbed()).add_to(kept[5]).run()
    sets, expected = (len(samples.cells["b"].replicates) for samples in (resumed, whole))
    assert sets == pytest.approx(expected, abs=1) and expected > 8
