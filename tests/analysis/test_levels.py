import math
import random

import pytest

from runner.analysis.across_sweeps.levels import find_levels


def series(factors, seed=0, noise=0.01):
    chance = random.Random(seed)
    return [math.log(factor) + chance.gauss(0, noise) for factor in factors]


@pytest.mark.parametrize(
    ("factors", "starts"),
    [
        ([1] * 20 + [1.1] * 20, [20]),
        ([1] * 20 + [1.3] * 10 + [1] * 20, [20, 30]),
        ([1] * 20 + [3, 3] + [1] * 20, []),
        ([1] * 20 + [1.2] * 2, []),
        ([1] * 20 + [1.2] * 3, [20]),
        ([1] * 200 + [1.01] * 200, []),
        ([1, 1, 2, 2], []),
        ([1], []),
    ],
)
def test_where_the_level_changes(factors, starts):
    assert find_levels(series(factors)).starts == starts


def test_a_series_without_noise_has_its_levels():
    assert find_levels(series([1] * 5 + [2] * 5, noise=0)).by_point == pytest.approx([0] * 5 + [math.log(2)] * 5)


def test_noise_and_outliers_raise_few_alarms():
    def nights(seed):
        chance = random.Random(seed)
        return series([1.3 if chance.random() < 0.05 else 1 for _ in range(60)], seed, noise=0.03)

    assert sum(bool(find_levels(nights(seed)).starts) for seed in range(200)) <= 10
