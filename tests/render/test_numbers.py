from dataclasses import replace

import pytest

from runner.records.results import Evaluation, StepTime
from runner.render.numbers import step_time
from runner.render.sweep.evaluation import too_few_rows
from tests.support.records import bare_cells


@pytest.mark.parametrize(("reach", "shown"), [(1.001, "20.0 ±1%"), (1.25, "20.0 ±25%"), (41.7, "20.0 (noisy)")])
def test_a_very_wide_interval_is_shown_as_a_factor(reach, shown):
    assert step_time(StepTime(median=20, low=20 / reach, high=20 * reach, p90=30, p99=40)) == shown


@pytest.mark.parametrize(("high", "needed"), [(0.0121, "1,100"), (0.0165, "1,500 to 2,200")])
def test_the_rows_needed_are_more_than_those_that_were_too_few(high, needed):
    found = Evaluation("accuracy", rows=1000, value=0.831, baseline=0.833, drop=0.002, low=-0.008, high=high)
    (cell,) = bare_cells(["int8"])
    setup = cell.setup.changed(limit=replace(cell.setup.limit, metric_drop=0.01))
    assert (
        too_few_rows(replace(cell, evaluation=found, setup=setup))
        == f"1,000 rows are too few to resolve limit.metric_drop=0.01; it takes about {needed}"
    )
