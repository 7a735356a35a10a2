"""What a script spends between its epochs, as a share of what it spends on their steps."""

import math
from collections.abc import Callable
from statistics import fmean

from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import Estimate, estimate, trimmed_mean
from runner.records.results import EpochTime
from runner.records.samples import EPOCH_START, BetweenEpochs, ReplicateSamples

ERROR_OF_ONE = 0.2  # of the logarithm, taken for its standard error where only one process has measured it
FREEDOM_OF_ONE = 4
OTHER_STEPS, OTHER_LENGTH = 1.1, 1.03


def log_factor(replicates: list[ReplicateSamples]) -> Estimate:
    """Estimate the logarithm of the whole time over that of the timed steps alone."""
    between = _between(replicates)
    if _later_over_first(replicates) is None:
        return between
    later = _later_over(replicates, lambda one: one.turns_ms)  # some of the turns may be of later epochs already
    return Estimate(between.centre + later.centre, between.errors).widened_by(later)


def epoch_time(replicates: list[ReplicateSamples], step_ms: float) -> EpochTime | None:
    """`step_ms` is the mean step, with its part of the time between epochs."""
    found = _measured(replicates)
    if not found:
        return None
    steps, held = fmean(one.steps for one in found), sorted({what for one in found for what in one.held})
    between_ms = step_ms * -math.expm1(-_between(replicates).centre)
    return EpochTime(steps, steps * step_ms / 1000 if held else None, between_ms, held, _later_over_first(replicates))


def first_excess_ms(epoch: EpochTime | None) -> float:
    """How much longer the first epoch takes than a later one. It is paid once, like a compilation."""
    if not (epoch and epoch.later and epoch.seconds):
        return 0
    return (1000 * epoch.seconds - epoch.steps * epoch.between_ms) * (1 / epoch.later - 1)


def other_length(ours: EpochTime | None, theirs: EpochTime | None, workers: int) -> str | None:
    """Say so if an epoch has more or fewer steps than the baseline's. Each worker may add a short batch."""
    if not (ours and theirs and EPOCH_START in ours.held and EPOCH_START in theirs.held):
        return None
    fewer, more = sorted((ours.steps, theirs.steps))
    if more <= OTHER_LENGTH * fewer + max(1, workers):
        return None
    return f"its epoch has {ours.steps:,.0f} steps and not {theirs.steps:,.0f}, so it repeats rows or leaves some out"


def _between(replicates: list[ReplicateSamples]) -> Estimate:
    """Estimate the logarithm of the time with the pauses over that without them."""
    return _estimated([math.log1p(one.share) for one in _measured(replicates)])


def _later_over_first(replicates: list[ReplicateSamples]) -> float | None:
    """A step after the first epoch over one in it, if they differ by more than the machine's drift."""
    found = _later_over(replicates, _first_turns)
    return math.exp(found.centre) if abs(found.centre) - found.half_width(rule.SHOWN) > math.log(OTHER_STEPS) else None


def _later_over(
    replicates: list[ReplicateSamples], turns_of: Callable[[ReplicateSamples], list[list[float]]]
) -> Estimate:
    """Estimate the logarithm of a step after the first epoch over one of these turns."""
    values = []
    for one in replicates:
        if one.between_epochs and one.between_epochs.later_ms:
            later = trimmed_mean([math.log(step) for step in one.between_epochs.later_ms])
            values.append(later - trimmed_mean([math.log(fmean(turn)) for turn in turns_of(one)]))
    return _estimated(values)


def _first_turns(replicate: ReplicateSamples) -> list[list[float]]:
    return replicate.turns_ms[: replicate.between_epochs.first_turns] if replicate.between_epochs else []


def _estimated(values: list[float]) -> Estimate:
    if len(values) > 1:
        return estimate(values)
    value = values[0] if values else 0.0
    return Estimate(value, ((ERROR_OF_ONE * abs(value), FREEDOM_OF_ONE),))


def _measured(replicates: list[ReplicateSamples]) -> list[BetweenEpochs]:
    return [one.between_epochs for one in with_most_pauses(replicates) if one.between_epochs]


def with_most_pauses(replicates: list[ReplicateSamples]) -> list[ReplicateSamples]:
    """The processes that have seen the most, since some may have missed what comes every few epochs."""

    def seen(one: ReplicateSamples) -> int:
        return len(one.between_epochs.held) if one.between_epochs else 0

    most = max(map(seen, replicates), default=0)
    return [one for one in replicates if seen(one) == most]
