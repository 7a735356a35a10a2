import math
import random

import pytest

from runner.records.results import BatchTrial
from runner.search.largest_batch import RESOLUTION, next_size

PEAKS = {
    "a line": lambda size: 800 + 28 * size,
    "tiny rows": lambda size: 800 + 0.004 * size,
    "a curve": lambda size: 800 + size**2 / 9,
    "a root": lambda size: 800 + 30 * math.sqrt(size),
    "steps": lambda size: 800 + 512 * (size // 100),
}


def searched(peak, fails=False):
    trials, size = [], 2
    while size:
        fits = peak(size) <= 2000
        trials.append(BatchTrial(size, None if fails and not fits else peak(size), fits))
        size = next_size(trials, 2000)
    return trials


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("shape", PEAKS)
def test_it_ends_within_the_resolution_of_the_largest_batch_that_fits(shape, fails):
    trials = searched(PEAKS[shape], fails)
    found = max(one.batch_size for one in trials if one.fits)
    assert PEAKS[shape](max(found + 1, math.ceil(found * RESOLUTION))) > 2000
    assert len(trials) <= (4 if shape == "a line" else 16), [one.batch_size for one in trials]


def test_it_ends_with_noisy_peaks_and_if_nothing_fits():
    for seed in range(50):
        noise = random.Random(seed)
        assert len(searched(lambda size, noise=noise: PEAKS["a line"](size) * noise.uniform(0.96, 1.04))) <= 10
    assert [one.batch_size for one in searched(lambda size: 3000)] == [2, 1]
