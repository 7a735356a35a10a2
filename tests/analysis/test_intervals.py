import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from runner.analysis.intervals import mean_interval, verdict
from runner.analysis.steady_state import settled_at


def test_few_values_get_students_interval():
    values = [1.0, 2.0, 4.0]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values, [0, 0, 0]).half_width == pytest.approx((high - low) / 2)


def test_one_unlucky_process_moves_nothing():
    assert mean_interval([0, 0.01, 0.01, 0.02, 0.02, 5], range(6)).centre == pytest.approx(0.015)


def test_values_that_cluster_by_template_get_a_wider_interval():
    values = [0, 0.1, 0.2] * 4
    assert mean_interval(values, [0, 1, 2] * 4).half_width > 2 * mean_interval(values, [0] * 12).half_width


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.lists(st.floats(-1, 1), min_size=2, max_size=20))
def test_swapping_the_cells_mirrors_the_interval(values):
    templates = [index % 3 for index in range(len(values))]
    forward, backward = mean_interval(values, templates), mean_interval([-v for v in values], templates)
    assert (forward.centre, forward.half_width) == pytest.approx((-backward.centre, backward.half_width), abs=1e-9)
    assert math.isfinite(forward.half_width)


@pytest.mark.parametrize(
    ("value", "low", "high", "expected"),
    [
        (1.05, 1.01, 1.09, "faster"),
        (0.95, 0.91, 0.99, "slower"),
        (1.01, 1.005, 1.015, "same"),
        (1.015, 1.005, 1.025, "inconclusive"),
        (1.3, 0.99, 1.7, "inconclusive"),
    ],
)
def test_verdicts(value, low, high, expected):
    assert verdict(value, low, high, 0.02) == expected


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
