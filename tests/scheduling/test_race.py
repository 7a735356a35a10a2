from dataclasses import replace

import pytest

from runner.analysis.timing.step_times import upper_bound
from runner.processes.connection import PausedError
from runner.records.errors import CellError
from runner.records.protocol import Checked
from runner.records.samples import Deviation, Inspection, Scores
from runner.scheduling.checker import Checker
from runner.search.journal import Journal
from runner.search.race import Race
from tests.support.racing import candidates, race
from tests.support.scripted import QuietMonitor, ScriptedReplicate, ScriptedTestbed, steady


def machine(step_ms, seed=0):
    return ScriptedTestbed(step_ms, seed, jitter=0.01, by_process=0.003)


def failing(testbed, name, method, status, after=0):
    def on_request(asked, doing):
        if (asked, doing) == (name, method) and testbed.requests[name, method] > after:
            raise CellError(status, "planted")

    testbed.on_request = on_request
    return testbed


def test_the_fastest_wins_on_fresh_sets_and_the_slow_cost_little():
    found = race(machine(steady(a=10, b=50, c=13, d=5, e=5.4)), candidates("abcde"))

    best, sets = found.best(), {cell.id: cell.replicates for cell in found.cells}
    assert (best.cell, best.tied, best.confirmed) == ("d", [], True)
    assert best.speedup.value == pytest.approx(2, rel=0.01)
    assert (sets["b"], sets["c"], best.lost["b"], best.lost["a"]) == (1, 1, "behind after 1 repeat", "slower")
    assert found.samples().cells["d"].first_counted_set == 2


def test_luck_in_the_race_does_not_reach_the_figure():
    def step_ms(name, call):
        return 10 if name == "a" else 4 if testbed.requests["b", "usage"] <= 4 else 8

    testbed = machine(step_ms)

    assert race(testbed, candidates("ab")).best().speedup.value == pytest.approx(1.25, rel=0.01)


def test_a_dropped_candidate_gets_another_look_if_the_leader_falls_below_it():
    def step_ms(name, call):
        return {"a": 10, "c": 4}.get(name) or (2 if testbed.requests["b", "usage"] <= 4 else 5)

    testbed = machine(step_ms)

    best = race(testbed, candidates("abc")).best()

    assert (best.cell, best.confirmed, best.speedup.value) == ("c", True, pytest.approx(2.5, rel=0.01))


def test_a_winner_that_is_disqualified_gives_way_to_one_that_was_dropped():
    found = race(machine(steady(a=10, b=2, c=5)), candidates("abc"))

    found.disqualify(found.cells[1], "its folder failed")

    assert (found.best().cell, found.best().confirmed, found.cells[1].reason) == ("c", True, "its folder failed")


def test_of_equals_the_exact_one_wins_and_the_baseline_unless_it_is_beaten():
    base, lossy, exact = candidates("abc", error=0.1)
    lossy = replace(lossy, setup=lossy.setup.changed(precision="bfloat16"))

    tie = race(machine(steady(a=10, b=4.97, c=5)), [base, lossy, exact]).best()
    no_gain = race(machine(steady(a=10, b=9.9, c=9.9)), [base, lossy, exact]).best()

    assert (tie.cell, tie.tied) == ("c", ["b"])
    assert (no_gain.cell, sorted(no_gain.tied), no_gain.speedup.value) == ("a", ["b", "c"], 1)


def test_a_candidate_that_its_check_refuses_is_out():
    found = race(failing(machine(steady(a=10, b=1, c=8)), "b", "check", "wrong"), candidates("abc"))

    assert (found.best().cell, found.cells[1].status) == ("c", "wrong")


@pytest.mark.parametrize(
    ("inspection", "why"),
    [
        (Inspection(deviation=Deviation(0.1, same=False)), "its results differ"),
        (Inspection(not_compared="other shapes"), "its results could not be compared"),
        (Inspection(unchecked="no room"), "its results could not be checked"),
    ],
)
def test_nor_does_one_that_is_not_shown_to_be_right(monkeypatch, inspection, why):
    monkeypatch.setattr(
        ScriptedReplicate, "check", lambda self, *_: Checked(None, inspection if self.name == "b" else Inspection())
    )

    best = race(machine(steady(a=10, b=1, c=8)), candidates("abc")).best()

    assert (best.cell, best.lost["b"]) == ("c", why)


def test_the_latency_limit_is_on_p99():
    def step_ms(name, call):
        return {"a": 10, "b": 30 if call % 20 == 19 else 4, "c": 8}[name]

    best = race(machine(step_ms), candidates("abc", latency_ms=9)).best()

    assert (best.cell, best.lost) == ("c", dict.fromkeys("ab", "over limit.latency_ms"))
    assert race(machine(step_ms), candidates("abc", latency_ms=1)).best().cell is None
    assert race(machine(step_ms), candidates("abc", memory_mb=5)).best().cell is None


def test_if_a_finalist_fails_those_that_it_put_out_come_back():
    found = race(failing(machine(steady(a=10, b=4, c=8)), "b", "usage", "failed", after=8), candidates("abc"))

    assert (found.best().cell, found.best().confirmed, found.cells[1].status) == ("c", True, "failed")


@pytest.mark.parametrize("after", range(0, 16, 2))
@pytest.mark.parametrize("second", [9, 50])
def test_a_baseline_that_fails_at_any_time_is_replaced_even_by_one_that_was_dropped(after, second):
    first, *others = candidates("abcd")
    testbed = failing(machine(steady(a=10, b=second, c=60, d=5)), "a", "usage", "failed", after)

    best = race(testbed, [first], others[:2], others[2:]).best()

    assert (best.cell, best.speedup.baseline, best.confirmed) == ("d", "b", True)
    assert best.speedup.value == pytest.approx(second / 5, rel=0.02)


def test_an_interrupt_leaves_the_leader_unconfirmed():
    testbed, (*early, late) = machine(steady(a=10, b=5, c=1)), candidates("abc")

    def interrupt(name, method):
        if name == "c":
            raise KeyboardInterrupt

    testbed.on_request, found = interrupt, Race(Journal(testbed, QuietMonitor()))
    with pytest.raises(KeyboardInterrupt):
        found.run([early, [late]])

    best = found.best()
    assert (best.cell, best.confirmed, best.stopped, best.places) == ("b", False, "interrupted", {"b": "unconfirmed"})


def noisy(seed, by_process=0.03, **step_ms):
    testbed = ScriptedTestbed(steady(**step_ms), seed, by_process=by_process)
    return race(testbed, candidates(step_ms, budget_s=0.5)).best()


def test_of_identical_cells_none_beats_the_baseline():
    """At an uncorrected 95%, one in fifteen did. `make bench ARGS=false_winners` has the rate."""
    found = [noisy(seed, a=30, b=30, c=30, d=30) for seed in range(40)]

    assert {best.cell for best in found} == {"a"}


def test_a_small_true_gain_gets_extra_sets_and_only_a_verdict_wins():
    found = [noisy(seed, 0.02, a=30, b=28) for seed in range(20)]

    assert sum(best.cell == "b" for best in found) >= 15
    assert all(best.speedup.verdict == "faster" for best in found if best.cell == "b")


def test_a_finalist_that_is_only_undecided_is_not_tied():
    found = [noisy(seed, 0.2, a=30, b=33, c=27) for seed in range(20)]

    assert not any(best.tied for best in found) and any("undecided" in best.lost.values() for best in found)


def test_far_ahead_on_too_few_sets_is_not_confirmed():
    best = race(machine(steady(a=10, b=5)), candidates("ab", min_sets=2, max_sets=2)).best()

    assert (best.cell, best.confirmed, best.speedup.verdict) == ("b", False, "inconclusive")


def test_a_pause_during_the_metric_costs_only_that_try(monkeypatch):
    evaluate, pauses = Checker.evaluate, [PausedError]

    def pausing(*arguments):
        if pauses:
            raise pauses.pop()
        return evaluate(*arguments)

    monkeypatch.setattr(Checker, "evaluate", pausing)

    assert lossy_race(monkeypatch, {"b": (2000, 0)}, a=10, b=5)[0].best().cell == "b" and not pauses


def lossy_race(monkeypatch, scores, **step_ms):
    """`scores` has the rows and the lost ones of each lossy cell."""
    evaluated = []

    def check(self, baseline, is_baseline, is_alone, on_cpu, evaluates):
        if self.name not in scores:
            return Checked(None, Inspection())
        found, (rows, lost) = Inspection(deviation=Deviation(0.1, same=False)), scores[self.name]
        if evaluates:
            evaluated.append(self.name)
            scored = Scores("accuracy", rows, rows, 0.9 - lost / rows, 0.9, lost, is_count=True)
            found = replace(found, scores=scored)
        return Checked(None, found)

    monkeypatch.setattr(ScriptedReplicate, "check", check)
    return race(machine(steady(**step_ms)), candidates(step_ms, metric_drop=0.01)), evaluated


def test_the_metric_runs_for_the_fastest_until_one_passes(monkeypatch):
    found, evaluated = lossy_race(monkeypatch, {"b": (2000, 50), "c": (2000, 4), "d": (2000, 0)}, a=10, b=1, c=4, d=8)

    assert (found.best().cell, found.best().confirmed, evaluated) == ("c", True, ["b", "c"])
    assert (found.cells[1].status, found.best().lost["d"]) == ("wrong", "behind after 1 repeat")


def test_the_metric_does_not_run_for_a_cell_that_is_far_behind_the_baseline(monkeypatch):
    assert lossy_race(monkeypatch, {"b": (2000, 0)}, a=10, b=50)[1] == []


def test_no_lossy_cell_wins_on_too_few_rows(monkeypatch):
    best = lossy_race(monkeypatch, {"b": (208, 0)}, a=10, b=2, c=8)[0].best()

    assert (best.cell, best.lost["b"]) == ("c", "too few rows to judge it")


@pytest.mark.parametrize(("steps", "bound"), [(298, None), (299, 299), (1000, 996)])
def test_a_p99_has_an_upper_bound_from_299_steps_on(steps, bound):
    assert upper_bound(list(range(1, steps + 1)), 0.99) == bound


def test_a_large_gain_is_confirmed_in_the_fewest_sets_and_a_small_one_is_not():
    def sets(step_ms):
        testbed = ScriptedTestbed(steady(a=30, b=step_ms), jitter=0.05, by_process=0.03)
        return race(testbed, candidates("ab")).cells[1].replicates

    assert sets(10) == 1 + 6 < sets(27)


def test_the_trade_off_has_what_is_beyond_the_limit_and_nothing_that_is_beaten(monkeypatch):
    lost = {"b": (2000, 50), "c": (2000, 4), "worse": (2000, 60)}

    best = lossy_race(monkeypatch, lost, a=10, b=1, worse=2, c=4, exact=8)[0].best()

    assert (best.cell, [option.cell for option in best.trade_off]) == ("c", ["b", "c", "exact"])
    assert best.trade_off[0].speedup == pytest.approx(10, rel=0.05)


@pytest.mark.parametrize(("limit", "winner"), [(0.05, "b"), (None, "exact")])
def test_under_another_limit_only_the_new_leader_is_measured_again(monkeypatch, limit, winner):
    step_ms = {"a": 10, "b": 1, "c": 4, "exact": 8}
    earlier, evaluated = lossy_race(monkeypatch, {"b": (2000, 50), "c": (2000, 4)}, **step_ms)
    inherited = {id_: replace(one, status="ok") for id_, one in earlier.samples().cells.items()}
    testbed = machine(steady(**step_ms))

    again = race(testbed, candidates(step_ms, metric_drop=limit), inherited=inherited)

    assert (again.best().cell, again.best().confirmed, evaluated) == (winner, True, ["b", "c"])
    assert set(testbed.turns) == {"a", winner}
    assert again.samples().cells[winner].first_counted_set >= earlier.sets


def test_without_time_to_measure_an_inherited_leader_the_baseline_is_not_called_the_best():
    inherited = race(machine(steady(a=10, b=5)), candidates("ab")).samples().cells

    best = race(machine(steady(a=10, b=5)), candidates("ab"), inherited=inherited, limit_s=0.1).best()

    assert (best.confirmed, best.stopped) == (False, "limit") and best.cell != "a"
