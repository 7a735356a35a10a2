import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.worker.check.differences import differences, largest
from runner.worker.check.error import largest_errors, ordinary_size, relative_errors, sizes_by_column
from runner.worker.check.recording import Recording

CALLS = 3
TOLERANCE = 1e-4


def error(actual, expected, kind="outputs"):
    """Each row is one call's result."""
    recordings = Recording(), Recording()
    for recording, rows in zip(recordings, (actual, expected), strict=True):
        for row in rows:
            recording.add({kind: {"x": row}})
    return largest(differences(*recordings)).error


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


OTHERS = {
    "nothing": lambda values: values[:, :0],
    "zeros": torch.zeros_like,
    "minus infinity": lambda values: torch.full_like(values, -math.inf),
    "nan": lambda values: torch.full_like(values, math.nan),
    "the lowest float": lambda values: torch.full_like(values, torch.finfo().min),
    "a fill of -1e4": lambda values: torch.full_like(values, -1e4),
    "an added mask": lambda values: values - 1e4,
    "huge noise": lambda values: values * 1e9,
    "huge at every scale": lambda values: 10 ** (5 + 8 * values.abs()).clamp_max(38),
    "tiny": lambda values: values * 1e-12,
    "tiny at every scale": lambda values: 10 ** (-6 - 8 * values.abs()),
    "subnormal": lambda values: values * 1e-41,
}
tensors = st.tuples(
    st.integers(0, 10_000),
    st.sampled_from([1e-3, 0.1, 1, 20]),
    st.sampled_from([1, 7, 300]),
    st.lists(st.tuples(st.sampled_from(list(OTHERS)), st.sampled_from([1, 40, 2000])), max_size=3),
)


def built(seed, size, count, others):
    """`count` ordinary values in each call, and then whatever else."""
    ordinary = normal(CALLS, count, seed=seed) * size
    ordinary[:, 0] = size * torch.tensor([1.0, -0.9, 1.1])
    rest = [OTHERS[name](normal(CALLS, length, seed=seed + 1 + n)) for n, (name, length) in enumerate(others)]
    return torch.cat([ordinary, *rest], 1)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(tensors)
def test_a_planted_fault_is_caught_whatever_else_the_tensor_holds(spec):
    expected = built(*spec)
    actual = expected.clone()
    actual[1, 0] *= 1.01
    assert error(actual, expected) > 10 * TOLERANCE


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(tensors)
def test_rounding_raises_no_alarm_whatever_else_the_tensor_holds(spec):
    expected, size, count = built(*spec), *spec[1:3]
    actual = expected * (1 - 3e-7 * normal(*expected.shape).abs())
    actual[:, :count] += 1e-6 * size * normal(CALLS, count)  # what cancellation leaves in values near zero
    assert error(actual, expected) < TOLERANCE


@pytest.mark.parametrize("size", [1e-20, 1e-3, 1, 300, 1e9])
def test_the_error_does_not_depend_on_the_unit(size):
    expected = normal(CALLS, 5000)
    actual = expected + 0.01 * normal(CALLS, 5000, seed=1)
    assert error(actual * size, expected * size) == pytest.approx(error(actual, expected), rel=0.01)


def test_a_fill_value_of_any_size_sets_no_scale():
    assert ordinary_size([normal(100) / 100, torch.full((900,), -3.0)]) < 0.03


@pytest.mark.parametrize(
    ("actual", "expected", "size"),
    [
        ([1.0, math.nan], [1.0, 2.0], math.inf),
        ([1.0, 2.0], [1.0, -math.inf], math.inf),
        ([1.0, math.inf], [1.0, -math.inf], math.inf),
        ([0.0, 0.0], [1.0, 2.0], 1),
        ([1, 2, 3, 5], [1, 2, 3, 4], 0.25),
        ([1 + 1j, 2j], [1 + 1j, 1j], 1),
        ([1.0], [1.0, 1.0], math.inf),
        ([], [], 0),
    ],
)
def test_values_of_every_kind(actual, expected, size):
    assert error(torch.tensor([actual]), torch.tensor([expected])) == size


def test_a_sparse_gradient_is_judged_by_the_rows_that_it_touches():
    expected = torch.cat([normal(1, 10), torch.zeros(1, 1_000_000)], 1)
    assert error(2 * expected, expected, "gradients") > 0.3


@pytest.mark.parametrize("axis", [1, 2])
def test_scores_beside_pixels_count_on_their_own_scale(axis):
    found = torch.rand(CALLS, 2, 50, 6, generator=torch.Generator().manual_seed(0))
    found[..., :4] *= 640
    lost = torch.cat([found[..., :4], 0 * found[..., 4:]], -1)

    assert error(lost.movedim(-1, axis + 1), found.movedim(-1, axis + 1)) > 0.9
    assert error(found * 1.001, found) < 0.002


@pytest.mark.parametrize("fault", [1e-3, math.nan, math.inf])
def test_one_wrong_value_is_found_in_an_output_that_is_compared_in_pieces(fault):
    wanted = torch.rand(2, 3, 400_000, generator=torch.Generator().manual_seed(0)) + 1
    wanted[:, 1] /= 1000
    got = wanted.clone()
    got[1, 1, -1] += fault
    scale = sizes_by_column([wanted], ordinary_size([wanted]))

    assert max(largest_errors(got, wanted, scale)) == relative_errors(got, wanted, scale).max() > 0.4


def test_a_few_values_among_millions_of_zeros_give_the_scale():
    sparse = torch.zeros(3_000_000)
    sparse[:3] = torch.tensor([1e-6, 2e-6, 3e-6])

    assert ordinary_size([sparse]) == pytest.approx(3e-6)
