"""Which differences rounding explains: those no larger than eager's own error against a more exact run."""

from collections import defaultdict
from collections.abc import Callable

from runner.ways.error import gaps
from runner.worker.check.differences import Difference, differences, is_gradient, largest, pairs
from runner.worker.check.error import as_real, is_inexact
from runner.worker.check.recording import Key, Recording

ALLOWANCE = 3  # times eager's own error
LARGEST_ROUNDING_ERROR = 0.2
LARGEST_STRAY_GRADIENT_ERROR = 0.1


class Rounding:
    """What rounding does to each tensor of `rough`: an absolute error in its small elements, a relative one beyond."""

    def __init__(self, rough: Recording, exact: Recording) -> None:
        self._absolute: dict[Key, float] = defaultdict(float)
        for _, key, got, wanted in pairs(exact, rough):
            if got is not None and got.shape == wanted.shape and is_inexact(wanted) and not is_gradient(key):
                got, wanted = as_real(got), as_real(wanted)
                small = gaps(got, wanted)[wanted.abs() <= rough.size(key)].nan_to_num(0, 0)
                self._absolute[key] = max(self._absolute[key], ALLOWANCE * small.max().item() if len(small) else 0)
        self._relative: dict[Key, float] = defaultdict(float)
        for found in differences(exact, rough, self._absolute):
            if not found.problem:
                key = _family(found.key)
                self._relative[key] = max(self._relative[key], ALLOWANCE * min(found.error, LARGEST_ROUNDING_ERROR))

    def unexplained(
        self, actual: Recording, expected: Recording, tolerated: float, gradient_sensitivity: Callable[[], float]
    ) -> list[Difference]:
        found = differences(actual, expected, self._absolute)
        beyond = [one for one in found if one.error > tolerated + self._relative[_family(one.key)]]
        if serious := [one for one in beyond if not one.is_gradient or one.error > LARGEST_STRAY_GRADIENT_ERROR]:
            return serious
        # Rounding can flip a ReLU, which changes the gradients of one call. A fault changes those of every call, and
        # by more than a slight jitter of the weights does.
        best_call = min(largest([one for one in beyond if one.call == call]).error for call in {d.call for d in found})
        return beyond if best_call and best_call > ALLOWANCE * gradient_sensitivity() else []


def _family(key: Key) -> Key:
    """All gradients share one allowance, since a flipped ReLU can affect any of them."""
    return (key[0], "") if is_gradient(key) else key
