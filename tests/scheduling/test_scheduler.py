from dataclasses import replace
from statistics import median

import pytest

from runner.processes.connection import PausedError
from runner.records.errors import CellError, UserError
from runner.records.setup import Mode
from tests.support.records import bare_cells
from tests.support.scripted import ScriptedSite, measure, schedule, steady


def failing(site, who, when, error):
    def on_request(name, do):
        if (name, do) == (who, when):
            raise error

    site.on_request = on_request
    return site


def test_drift_does_not_look_like_a_speedup():
    speedup = measure(ScriptedSite(steady(a=10, b=10), slowdown=lambda seconds: 1 + 0.1 * seconds))["b"].speedup
    assert speedup.value == pytest.approx(1, abs=0.003)
    assert speedup.verdict == "same"


def test_every_round_has_each_cell_once_in_a_new_order():
    site = ScriptedSite(steady(a=10, b=10, c=10))
    measure(site, "abc")
    rounds = {tuple(site.turns[start : start + 3]) for start in range(0, len(site.turns), 3)}
    assert len(rounds) == 6
    assert all(sorted(order) == ["a", "b", "c"] for order in rounds)
    assert not site.alive


@pytest.mark.parametrize(
    ("step_ms", "noise", "effort", "stopped", "replicates"),
    [
        (10, 0, {}, "precise", 6),
        (10, 0.1, {"budget_s": 30}, "max_sets", 24),
        (10, 0.1, {"max_sets": 3}, "max_sets", 3),
        (8000, 0, {}, "long_steps", 3),
    ],
)
def test_why_it_stops(step_ms, noise, effort, stopped, replicates):
    cell = measure(ScriptedSite(steady(a=step_ms, b=step_ms), by_process=noise), **effort)["b"]
    assert (cell.stopped, cell.replicates) == (stopped, replicates)


def test_a_large_difference_does_not_stop_it_early():
    cell = measure(ScriptedSite(steady(a=10, b=5), by_process=0.05))["b"]
    assert (cell.speedup.verdict, cell.stopped) == ("faster", "time")


@pytest.mark.parametrize("stage", ["start", "calls", "turn", "facts", "check"])
def test_when_the_baseline_fails_the_next_cell_takes_its_place(stage):
    site = failing(ScriptedSite(steady(a=10, b=10, c=5)), "a", stage, CellError("failed", "scripted"))
    cells = measure(site, "abc")
    assert (cells["a"].status, cells["a"].step_ms, cells["b"].speedup) == ("failed", None, None)
    assert (cells["c"].speedup.baseline, cells["c"].speedup.value) == ("b", pytest.approx(2))


def test_a_group_too_large_for_memory_runs_in_heats_with_the_baseline():
    site = ScriptedSite(steady(a=12, b=6, c=4, d=3, e=2), room=3)
    cells = measure(site, "abcde")
    assert [cells[name].speedup.value for name in "bcde"] == pytest.approx([2, 3, 4, 6])
    assert all(cells[name].took_turns for name in "bcde")


def test_where_only_one_fits_replicates_alternate_and_say_so():
    cell = measure(ScriptedSite(steady(a=10, b=5), room=1))["b"]
    assert (cell.status, cell.took_turns, cell.speedup.value) == ("ok", False, pytest.approx(2))


def test_oom_is_said_only_of_a_cell_that_fails_alone():
    site = failing(ScriptedSite(steady(a=10, b=10, c=5)), "b", "calls", CellError("oom", "scripted"))
    cells = measure(site, "abc")
    assert [cell.status for cell in cells.values()] == ["ok", "oom", "ok"]
    assert site.requests["b", "calls"] == 2
    assert cells["c"].took_turns


def test_a_set_that_was_paused_is_measured_again():
    site = ScriptedSite(steady(a=10, b=10))

    def on_request(name, do):
        if (name, do, site.requests[name, do]) == ("b", "turn", 20):
            raise PausedError

    site.on_request = on_request
    cell = measure(site)["b"]
    assert (cell.replicates, site.requests["b", "usage"]) == (6, 13)
    assert not site.alive


def test_a_machine_that_keeps_standing_still_ends_the_sweep_with_a_message():
    with pytest.raises(UserError, match="stood still 5 times"):
        measure(failing(ScriptedSite(steady(a=10, b=10)), "b", "turn", PausedError()))


@pytest.mark.parametrize("request_", ["start", "check"])
def test_what_is_done_only_once_costs_no_sets(request_):
    def sets(once_ms):
        site = ScriptedSite(steady(a=10, b=10), by_process=0.05)

        def on_request(name, do):
            if (name, do) == ("b", request_) and not site.requests[name, "facts" if do == "start" else "never"]:
                site.clock_ms += once_ms

        site.on_request = on_request
        cells = bare_cells("ab")
        cells[1] = replace(cells[1], setup=replace(cells[1].setup, mode=Mode("compile", "compile", compiles=True)))
        return len(schedule(cells, site).cells["b"].replicates)

    assert sets(60_000) == sets(0) > 10


def test_rounds_are_traded_against_sets_by_their_cost_and_noise():
    def rounds(start_ms, **noise):
        site = ScriptedSite(steady(a=20, b=20), **noise)
        site.on_request = lambda name, do: setattr(site, "clock_ms", site.clock_ms + start_ms * (do == "start"))
        return len(schedule(bare_cells("ab", budget_s=20, max_sets=100), site).cells["b"].replicates[-1].turns_ms)

    assert rounds(400, jitter=0.1) > rounds(400, jitter=0.01, by_process=0.05)
    assert rounds(400, jitter=0.1) > rounds(0, jitter=0.1)


def test_a_large_group_is_as_precise_as_a_small_one():
    def half_width(names, seed):
        cells = measure(ScriptedSite(lambda name, call: 20, seed, jitter=0.08, by_process=0.01), names).values()
        return median(cell.speedup.high / cell.speedup.value - 1 for cell in cells if cell.speedup)

    large, small = (
        median(half_width(names, seed) for seed in range(count))
        for names, count in (("abcdefghijklmnopqr", 3), ("ab", 30))
    )
    assert large < 1.15 * small
