import json
import math
import random
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import Estimate, estimate, moderated
from runner.analysis.timing.steady_state import settled_at
from runner.records import codec
from runner.records.results import Speedup


def test_few_values_get_students_interval():
    values = [1.0, 2.0, 4.0]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate(values).half_width(0.95) == pytest.approx((high - low) / 2)


def test_one_unlucky_process_moves_nothing():
    assert estimate([0, 0.01, 0.01, 0.02, 0.02, 5], range(6)).centre == pytest.approx(0.015)


def test_values_that_cluster_by_template_get_a_wider_interval():
    values = [0, 0.1, 0.2] * 4
    assert estimate(values, [0, 1, 2] * 4).half_width(0.95) > 2 * estimate(values).half_width(0.95)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.floats(-1, 1), min_size=2, max_size=20))
def test_swapping_the_cells_mirrors_the_interval(values):
    templates = [index % 3 for index in range(len(values))]
    forward, backward = estimate(values, templates), estimate([-v for v in values], templates)
    assert (forward.centre, forward.half_width(0.95)) == pytest.approx(
        (-backward.centre, backward.half_width(0.95)), abs=1e-9
    )
    assert math.isfinite(forward.half_width(0.95))


@pytest.mark.parametrize(
    ("others", "error", "freedom"),
    [(1, 1, 7), (0.5, 1, 5.5), (1.5, math.sqrt((5 + 2 * 2.25) / 7), 7), (100, math.sqrt((5 + 2 * 4) / 7), 7)],
)
def test_other_cells_lend_freedom_but_never_lower_the_noise_and_raise_it_only_so_far(others, error, freedom):
    found = moderated(Estimate(0, ((1, 5),)), [Estimate(0, ((others, 5),))] * 3)
    assert found.errors[0] == pytest.approx((error, freedom))


@pytest.mark.parametrize(("centre", "error", "at_the_budget"), [(0.034, 0.01, "faster"), (0, 0.009, "same")])
def test_an_extra_look_is_stricter(centre, error, at_the_budget):
    looks = (Estimate(centre, ((error, 1000),), is_extra) for is_extra in (False, True))
    assert [rule.verdict(look, 0.02) for look in looks] == [at_the_budget, "inconclusive"]


def drawn(sets, by_template, trials):
    """Sets of noise around a truth of 0, from six templates."""
    generator, templates = random.Random(0), [number % 6 for number in range(sets)]
    for _ in range(trials):
        luck = [generator.gauss(0, by_template) for _ in range(6)]
        yield estimate([luck[template] + generator.gauss(0, 1) for template in templates], templates)


@pytest.mark.slow
@pytest.mark.parametrize("sets", [6, 10, 16, 24])
@pytest.mark.parametrize("by_template", [0, 0.5, 1, 10])
def test_under_noise_of_any_size_intervals_hold_and_verdicts_are_not_invented(sets, by_template):
    found = list(drawn(sets, by_template, 2000))
    assert sum(abs(one.centre) <= one.half_width(0.95) for one in found) >= 0.93 * len(found)
    assert sum(rule.verdict(one, 0.02) != "inconclusive" for one in found) <= 0.01 * len(found)


def test_templates_that_explain_nothing_cost_little():
    needed = stats.t.ppf(0.975, 15) / 4
    assert median(one.half_width(0.95) for one in drawn(16, 0, 500)) < 1.15 * needed


@pytest.mark.parametrize(
    ("centre", "error", "expected"),
    [
        (0.05, 0.01, "faster"),
        (-0.05, 0.01, "slower"),
        (0.05, 0.02, "inconclusive"),  # the 95% interval excludes 1, but the deciding one does not
        (0.01, 0.002, "same"),
        (0.015, 0.004, "inconclusive"),
    ],
)
def test_verdicts(centre, error, expected):
    speedup = rule.speedup(Estimate(centre, ((error, 1000),)), "a", 0.02)
    assert (speedup.verdict, speedup.confidence) == (expected, 0.95)
    assert math.log(speedup.high / speedup.value) == pytest.approx(math.hypot(1.96 * error, speedup.drift), rel=0.01)


@pytest.mark.parametrize(("value", "reach"), [(1.01, 0), (1.12, 0.019), (1 / 1.12, 0.019), (5, 0.08)])
def test_an_interval_from_a_calm_minute_allows_for_the_others_and_stays_on_its_side(value, reach):
    speedup = rule.speedup(Estimate(math.log(value), ((1e-6, 1000),)), "a", 0.02)

    assert math.log(speedup.high / speedup.value) == pytest.approx(reach, abs=5e-4)
    assert (speedup.low > 1) == (speedup.high > 1) == (value > 1)


def test_one_repeat_has_no_interval_in_json_and_keeps_none():
    speedup = rule.speedup(Estimate(-2.4), "a", 0.02)

    stored = json.loads(codec.dumps(speedup))

    assert (stored["low"], stored["high"]) == (0, None) and codec.decode(Speedup, stored) == speedup


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([5] * 8, 0),
        ([5, 90, 5, 5, 5, 5, 5, 5], 2),
        ([50, 50, 50, 50, 5, 5, 5, 5, 5, 5], 4),
        ([9, 5, 5, 5, 30, 5, 5, 5, 5, 5, 5, 5], 1),
        ([2**n for n in range(10)], None),
        ([5, 5], None),
    ],
)
def test_where_times_settle(times, expected):
    assert settled_at(times) == expected
