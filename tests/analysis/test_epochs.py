"""A script's mean step and speedup, where the timed steps are unlike an epoch's."""

from statistics import fmean

import pytest

from runner.analysis.summary import summarize
from runner.records.results import Group
from runner.records.samples import EPOCH_START, BetweenEpochs, CellSamples, Facts, GroupSamples, ReplicateSamples
from runner.workloads.script.worker.later_steps import LaterSteps
from tests.support.records import bare_cells


def summarized(by_place=None, **by_name):
    """Each cell has, for each set, the time of its timed steps and that of an epoch's mean step."""

    def replicate(number, timed_ms, usual_ms):
        between = BetweenEpochs(100, 0, [EPOCH_START], usual_ms=usual_ms, later=1, by_place=by_place)
        return ReplicateSamples(number, 0, 0, 1, [timed_ms] * 20, 0, [[timed_ms] * 4] * 6, between_epochs=between)

    samples = {
        name: CellSamples(replicates=[replicate(number, *times) for number, times in enumerate(sets)], facts=Facts(1))
        for name, sets in by_name.items()
    }
    return summarize(Group(""), bare_cells(by_name), GroupSamples(samples, "precise", 1))[1]


def test_the_speedup_is_that_of_whole_epochs_wherever_the_turns_fell():
    places = [2, 3, 12, 2.5]
    plain, padded = summarized(plain=[(ms, 8) for ms in places], padded=[(14, 14 + ms / 100) for ms in places])

    assert (plain.epoch.seconds, padded.epoch.seconds) == pytest.approx((0.8, 1.4), rel=0.01)
    assert padded.speedup.value == pytest.approx(8 / 14, rel=0.01) and padded.speedup.verdict == "slower"
    assert plain.epoch.is_uneven and not plain.findings and plain.step_ms.high < 1.01 * plain.step_ms.median


def test_a_machine_that_drifts_after_the_turns_is_not_taken_for_uneven_steps():
    drifting = {"plain": [(10, ms) for ms in (13, 8, 12, 8.5)], "faster": [(8, ms) for ms in (6, 10, 7, 11)]}

    plain, faster = summarized(by_place=1.01, **drifting)

    assert not plain.epoch.is_uneven and faster.speedup.value == pytest.approx(1.25, rel=0.01)
    assert faster.speedup.verdict == "faster"


def test_equal_cells_stay_equal_on_both_sides_of_the_threshold():
    _, second = summarized(first=[(10, 11.05)] * 4, second=[(10, 10.95)] * 4)

    assert second.speedup.value == pytest.approx(1, abs=0.01)


def by_number(first, last, time_of):
    """Epochs have 100 steps, of which the first is no usual one."""
    return {number: time_of(number) for number in range(first, last + 1) if number % 100 != 1}


def growing(number):
    return 2 if (number - 1) % 100 < 50 else 14


def caching(number):
    return 8 if number <= 100 else 1


@pytest.mark.parametrize("last_timed", [30, 70, 130, 260])
def test_steps_that_grow_longer_need_a_whole_epoch(last_timed):
    def after(steps):
        onward = by_number(last_timed + 1, max(100, last_timed) + steps, growing)
        return LaterSteps(by_number(10, last_timed, growing), onward, 101, 100)

    assert not after(12).are_enough(0)
    assert after(130).are_enough(0) and after(130).mean_ms() == pytest.approx(8, rel=0.01)
    assert after(130).over_the_first() == 1
    assert after(130).by_place() == pytest.approx(8 / fmean(after(130).in_turns.values()), rel=0.2)


def test_steps_after_a_cache_has_filled_are_held_against_the_first():
    later = LaterSteps(by_number(10, 40, caching), by_number(41, 200, caching), 101, 100)

    assert (later.are_enough(0), later.mean_ms(), later.over_the_first()) == (True, 1, 1 / 8)
    assert later.by_place() == 1


def test_a_few_steps_will_do_if_all_are_alike():
    later = LaterSteps(by_number(10, 40, lambda _: 5), by_number(41, 110, lambda _: 5.2), 101, 100)

    assert later.are_enough(40) and not later.are_enough(50)
