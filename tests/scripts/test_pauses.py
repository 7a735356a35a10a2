"""What pauses add to a step is what they add over the script's whole life."""

import pytest

from runner.records.samples import CHECKPOINT, EPOCH_START, VALIDATION
from runner.workloads.script.worker.pacer import Break
from runner.workloads.script.worker.pauses import Pauses, mean_gap

COSTS_MS = {EPOCH_START: 50, VALIDATION: 600, CHECKPOINT: 90}


def after(epochs, validates, saves=lambda epoch: False, known_at=None):
    """Epochs of 100 steps that take 1 ms each."""
    breaks = []
    for epoch in range(epochs):
        held = [EPOCH_START] + [VALIDATION] * validates(epoch) + [CHECKPOINT] * saves(epoch)
        breaks.append(Break(100 * epoch + 101, 1 + sum(COSTS_MS[what] for what in held), held))
    return Pauses(breaks, 100 * epochs + 5, known_at or {})


def added_ms(pauses):
    return sum(pauses.extra_ms(1).values())


@pytest.mark.parametrize("remainder", [0, 4])
def test_a_validation_in_every_fifth_epoch_counts_for_a_fifth_wherever_it_begins(remainder):
    pauses = after(6, lambda epoch: epoch % 5 == remainder)

    assert added_ms(pauses) == pytest.approx((50 + 600 / 5) / 100)
    assert pauses.known_at()[VALIDATION] == (501 if remainder else 601)


def test_what_came_only_after_the_first_epoch_is_in_doubt_and_then_does_not_count():
    assert after(1, lambda epoch: epoch == 0).is_in_doubt

    later = after(3, lambda epoch: epoch == 0)

    assert not later.is_in_doubt and list(later.known_at()) == [EPOCH_START]
    assert added_ms(later) == pytest.approx(0.5)


def test_a_later_process_need_not_see_again_what_came_in_every_epoch():
    for period in 1, 2:
        known_at = after(3, lambda epoch, period=period: epoch % period == 0).known_at()

        assert after(1, lambda epoch: True, known_at=known_at).is_in_doubt == (period == 2)


def test_pauses_from_the_first_step_on_are_as_far_apart_as_later_ones():
    assert mean_gap([2, 102, 202]) == mean_gap([101, 201]) == mean_gap([101]) == 100


def test_a_pause_that_sometimes_holds_more_is_not_counted_twice():
    pauses = after(3, lambda epoch: True, saves=lambda epoch: epoch == 2)

    assert added_ms(pauses) == pytest.approx((50 + 600 + 90 / 3) / 100)


def test_a_rare_long_validation_and_a_small_first_batch_count_as_what_they_take():
    held = [EPOCH_START, VALIDATION]
    validating = [Break(3 * epoch + 1, 420 if epoch % 4 == 0 else 25, held) for epoch in range(1, 9)]
    small_first = [Break(3 * epoch + 1, 2, [EPOCH_START]) for epoch in range(1, 9)]

    assert sum(Pauses(validating, 26, {}).extra_ms(20).values()) == pytest.approx((3 * 5 + 400) / 12)
    assert sum(Pauses(small_first, 26, {}).extra_ms(20).values()) == pytest.approx(-18 / 3)
