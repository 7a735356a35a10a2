"""Whether the steps of the turns stand for an epoch's. A dataset may fill a cache, or be sorted by length."""

import math
from dataclasses import dataclass
from statistics import fmean

FEWEST_STEPS = 8
ALIKE = 1.1  # the ratio of two mean steps


@dataclass(frozen=True)
class LaterSteps:
    """The usual steps after the first epoch, beside the earlier ones. Times are by the step's number."""

    in_turns: dict[int, float]
    onward: dict[int, float]  # after the turns, with no pause
    second_epoch: int  # the number of its first step
    length: int  # of an epoch

    def are_enough(self, least_ms: float) -> bool:
        """A few will do if they are like the earlier ones. Otherwise only a whole epoch tells."""
        later = self._later()
        if len(later) < FEWEST_STEPS or sum(later.values()) < least_ms:
            return False
        return self._are_alike() or bool(self._whole_epochs())

    def mean_ms(self) -> float:
        """The mean step of an epoch. If no later one was timed whole, all steps count."""
        return fmean((self._whole_epochs() or self.in_turns | self.onward).values())

    def over_the_first(self) -> float | None:
        """Their time over that of the steps at the same places in the first epoch."""
        first = {number: ms for number, ms in (self.in_turns | self.onward).items() if number < self.second_epoch}
        by_place = {number % self.length: ms for number, ms in self._whole_epochs().items()}
        shared = [number for number in first if number % self.length in by_place]
        if shared:
            return sum(by_place[number % self.length] for number in shared) / sum(first[number] for number in shared)
        if first and self._later() and self._are_alike():
            return fmean(self._later().values()) / fmean(first.values())
        return None

    def by_place(self) -> float | None:
        """A whole epoch's mean step over that of its steps at the places of the turns."""
        whole, places = self._whole_epochs(), {number % self.length for number in self.in_turns}
        at_those_places = [ms for number, ms in whole.items() if number % self.length in places]
        return fmean(whole.values()) / fmean(at_those_places) if at_those_places else None

    def _later(self) -> dict[int, float]:
        return {number: ms for number, ms in self.onward.items() if number > self.second_epoch}

    def _whole_epochs(self) -> dict[int, float]:
        """The latest steps, so many that each place in an epoch comes equally often."""
        later = self._later()
        if not later:
            return {}
        epochs = (max(later) - min(later) + 2) // self.length  # an epoch's first step is no usual one
        start = max(later) - epochs * self.length
        return {number: ms for number, ms in later.items() if number > start}

    def _are_alike(self) -> bool:
        rest_of_the_first = [ms for number, ms in self.onward.items() if number < self.second_epoch]
        turns_ms = fmean(self.in_turns.values())
        others = (steps for steps in (rest_of_the_first, self._later().values()) if steps)
        return all(abs(math.log(fmean(steps) / turns_ms)) < math.log(ALIKE) for steps in others)
