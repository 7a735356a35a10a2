"""What a script spends between its epochs, as a share of what it spends on their steps."""

import math
from statistics import fmean

from runner.analysis.statistics.intervals import Estimate, estimate
from runner.records.results import EpochTime
from runner.records.samples import BetweenEpochs, ReplicateSamples

ERROR_OF_ONE = 0.2  # of the logarithm, taken for its standard error where only one process has measured it
FREEDOM_OF_ONE = 4


def log_factor(replicates: list[ReplicateSamples]) -> Estimate:
    """Estimate the logarithm of the whole time over that of the usual steps alone."""
    values = [math.log1p(one.share) for one in _measured(replicates)] or [0.0]
    if len(values) == 1:
        return Estimate(values[0], ((ERROR_OF_ONE * abs(values[0]), FREEDOM_OF_ONE),))
    return estimate(values)


def epoch_time(replicates: list[ReplicateSamples], step_ms: float) -> EpochTime | None:
    """`step_ms` is the mean step, with its part of the time between epochs."""
    found = _measured(replicates)
    if not found:
        return None
    steps, held = fmean(one.steps for one in found), sorted({what for one in found for what in one.held})
    between_ms = step_ms * -math.expm1(-log_factor(replicates).centre)
    return EpochTime(steps, steps * step_ms / 1000 if held else None, between_ms, held)


def _measured(replicates: list[ReplicateSamples]) -> list[BetweenEpochs]:
    """Those of the processes that have seen the most, since some may have missed what comes every few epochs."""
    found = [one.between_epochs for one in replicates if one.between_epochs]
    most = max((len(one.held) for one in found), default=0)
    return [one for one in found if len(one.held) == most]
