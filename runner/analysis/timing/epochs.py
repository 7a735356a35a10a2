"""What a script's epochs add to its timed steps: pauses between them, and other steps that take another time."""

import math
from statistics import fmean, median

from runner.analysis.statistics import rule
from runner.analysis.statistics.intervals import Estimate, estimate
from runner.records.results import EpochTime
from runner.records.samples import EPOCH_START, BetweenEpochs, ReplicateSamples

ERROR_OF_ONE = 0.2  # of the logarithm, taken for its standard error where only one process has measured it
FREEDOM_OF_ONE = 4
OTHER_STEPS, OTHER_LENGTH = 1.1, 1.03


class Epochs:
    """The epochs of a group's cells. All figures are logarithms."""

    def __init__(self, cells: dict[str, list[ReplicateSamples]]) -> None:
        self._cells = cells
        self._pauses = {id_: _between(replicates) for id_, replicates in cells.items()}
        self._usual = {id_: _usual_by_set(replicates) for id_, replicates in cells.items()}
        self._usual_over_timed = {id_: _usual_over_timed(replicates) for id_, replicates in cells.items()}
        # One decision for all, or of two equal cells near the threshold only one would be corrected.
        self.have_other_steps = any(map(self._has_other_steps, cells))

    def usual_step(self, cell: str) -> Estimate | None:
        """The mean usual step of an epoch. None if the turns will do."""
        return _estimated(list(self._usual[cell].values())) if self.have_other_steps and self._usual[cell] else None

    def mean_step(self, cell: str, timed: float) -> float:
        """The mean step with its part of the pauses. `timed` is that of the turns."""
        usual = self.usual_step(cell)
        return (usual.centre if usual else timed) + self._pauses[cell].centre

    def ratios_by_set(self, cell: str, baseline: str) -> dict[int, float]:
        """The baseline's usual steps over the cell's, through a whole epoch. None are needed if the turns will do."""
        ours, theirs = self._usual[cell], self._usual[baseline]
        return {number: theirs[number] - ours[number] for number in ours if number in theirs and self.have_other_steps}

    def gain(self, cell: str, baseline: str, is_over_turns: bool) -> Estimate:
        """What to add to a ratio of usual steps, which is one of the turns or one of whole epochs."""
        found = _less(self._pauses[baseline], self._pauses[cell])
        if is_over_turns and self.have_other_steps:
            ours, theirs = (_estimated(self._usual_over_timed[id_]) for id_ in (cell, baseline))
            return _less(found, _less(ours, theirs))
        return found

    def time(self, cell: str, step_ms: float) -> EpochTime | None:
        """`step_ms` is the mean step, with its part of the time between epochs."""
        found = _measured(self._cells[cell])
        if not found:
            return None
        steps, held = fmean(one.steps for one in found), sorted({what for one in found for what in one.held})
        seconds = steps * step_ms / 1000 if held else None
        between_ms = step_ms * -math.expm1(-max(0, self._pauses[cell].centre))
        compared = [math.log(one.later) for one in _all_measured(self._cells[cell]) if one.later]
        later = _if_beyond_drift(_estimated(compared))
        is_uneven = bool(compared) and not later and self._differs_by_place(cell)
        return EpochTime(steps, seconds, between_ms, held, later, is_uneven, max(one.steps_taken for one in found))

    def _has_other_steps(self, cell: str) -> bool:
        """A machine whose speed drifts makes them differ too, but neither by their place nor always the same way."""
        shifts = self._usual_over_timed[cell] or [0]
        is_shifted = min(shifts) * max(shifts) > 0 and abs(median(shifts)) > math.log(OTHER_STEPS)
        return is_shifted or self._differs_by_place(cell)

    def _differs_by_place(self, cell: str) -> bool:
        """They may be longer in one process and shorter in the next, whose turns fell elsewhere in the epoch."""
        compared = [one for one in _all_measured(self._cells[cell]) if one.usual_ms]
        borne_out = []
        for one, shift in zip(compared, self._usual_over_timed[cell], strict=True):
            within_an_epoch = math.log(one.by_place) if one.by_place else shift
            borne_out.append(min(abs(shift), abs(within_an_epoch)) if shift * within_an_epoch > 0 else 0)
        return median(borne_out or [0]) > math.log(OTHER_STEPS)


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


def _usual_by_set(replicates: list[ReplicateSamples]) -> dict[int, float]:
    found = {one.set: one.between_epochs and one.between_epochs.usual_ms for one in replicates}
    return {number: math.log(usual_ms) for number, usual_ms in found.items() if usual_ms}


def _usual_over_timed(replicates: list[ReplicateSamples]) -> list[float]:
    """The logarithm of an epoch's mean usual step over that of the turns."""
    values = []
    for one in replicates:
        if one.between_epochs and one.between_epochs.usual_ms:
            timed_ms = fmean(step for turn in one.in_calm(one.turns_ms) for step in turn)
            values.append(math.log(one.between_epochs.usual_ms / timed_ms))
    return values


def _if_beyond_drift(log_ratio: Estimate) -> float | None:
    is_shown = abs(log_ratio.centre) - log_ratio.half_width(rule.SHOWN) > math.log(OTHER_STEPS)
    return math.exp(log_ratio.centre) if is_shown else None


def _less(first: Estimate, second: Estimate) -> Estimate:
    return Estimate(first.centre - second.centre, first.errors).widened_by(second)


def _estimated(values: list[float]) -> Estimate:
    if len(values) > 1:
        return estimate(values)
    value = values[0] if values else 0.0
    return Estimate(value, ((ERROR_OF_ONE * abs(value), FREEDOM_OF_ONE),))


def _measured(replicates: list[ReplicateSamples]) -> list[BetweenEpochs]:
    return _all_measured(with_most_pauses(replicates))


def _all_measured(replicates: list[ReplicateSamples]) -> list[BetweenEpochs]:
    return [one.between_epochs for one in replicates if one.between_epochs]


def with_most_pauses(replicates: list[ReplicateSamples]) -> list[ReplicateSamples]:
    """The processes that have seen the most, since some may have missed what comes every few epochs."""

    def seen(one: ReplicateSamples) -> int:
        return len(one.between_epochs.held) if one.between_epochs else 0

    most = max(map(seen, replicates), default=0)
    return [one for one in replicates if seen(one) == most]
