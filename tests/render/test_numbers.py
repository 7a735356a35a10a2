import pytest

from runner.records.results import StepTime
from runner.render.numbers import step_time


@pytest.mark.parametrize(("reach", "shown"), [(1.001, "20.0 ±1%"), (1.25, "20.0 ±25%"), (41.7, "20.0 (noisy)")])
def test_a_very_wide_interval_is_shown_as_a_factor(reach, shown):
    assert step_time(StepTime(median=20, low=20 / reach, high=20 * reach, p90=30, p99=40)) == shown
