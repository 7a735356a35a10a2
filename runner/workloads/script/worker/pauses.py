"""How often a script pauses, as to validate or to save, and what that adds to each of its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from runner.records.grouping import grouped
from runner.records.samples import CHECKPOINT, EPOCH_START, VALIDATION
from runner.workloads.script.worker.pacer import COMPILING, SKIPPED, Break

FAR_LONGER = 2  # than the shortest pause of its kind
MAY_COME_EARLY = (VALIDATION, CHECKPOINT)

Kind = frozenset[str]


@dataclass(frozen=True)
class Pause:
    step: int
    elapsed_ms: float | None  # None if it also held what does not recur, such as a compilation
    held: Kind


class Pauses:
    """The pauses among a script's steps so far.

    Under `if epoch % 10 == 0` it validates after its first epoch, and then not for long. So what comes with the first
    pause says nothing of its period: it must come again, and does not count while that is overdue.
    """

    def __init__(self, breaks: list[Break], steps: int, known_at: dict[str, int]) -> None:
        """`known_at` is what an earlier process has found, which need not be shown again."""
        self._steps = steps
        breaks = [one for one in breaks if set(one.held) - {COMPILING, SKIPPED}]
        ends = _places(breaks, EPOCH_START) or [one.step for one in breaks]
        self._first_end = ends[0] if ends else 0
        once = {}
        for what in MAY_COME_EARLY:
            places = _places(breaks, what)
            if len(places) == 1 and places[0] <= self._first_end and places[0] != known_at.get(what):
                once[what] = places[0]
        overdue = {what for what, step in once.items() if steps >= 2 * step}
        self.is_in_doubt = len(once) > len(overdue)
        self.all: list[Pause] = []
        for one in breaks:
            passing = set(one.held) & {COMPILING, *overdue}
            if held := frozenset(one.held) - passing - {SKIPPED}:
                self.all.append(Pause(one.step, None if passing else one.elapsed_ms, held))
        self.timed = [one for one in self.all if one.elapsed_ms is not None]
        self.starts = [one for one in self.all if EPOCH_START in one.held]

    def known_at(self) -> dict[str, int]:
        """For all that pauses held, the first step that gives its period."""
        found = {}
        for what in sorted({what for one in self.all for what in one.held}):
            places = _places(self.all, what)
            is_early = what in MAY_COME_EARLY and places[0] <= self._first_end and len(places) > 1
            found[what] = places[1] if is_early and places[1] > 2 * places[0] else places[0]
        return found

    def extra_ms(self, usual_ms: float) -> dict[Kind, float]:
        """What each kind adds to every step. One that holds all of another adds only what it takes beyond that."""
        by_kind = grouped((one.held, (one.step, one.elapsed_ms)) for one in self.all if one.elapsed_ms is not None)
        typical_ms: dict[Kind, float] = {frozenset(): usual_ms}
        found = {}
        for kind in sorted(by_kind, key=len):
            times_ms = dict(by_kind[kind][1:] or by_kind[kind])  # the first may also import and cache
            longest_short_ms = FAR_LONGER * min(times_ms.values())
            long_ms = {step: ms for step, ms in times_ms.items() if ms > longest_short_ms}  # as a full validation
            short_ms = fmean(ms for step, ms in times_ms.items() if step not in long_ms)
            lesser_ms = typical_ms[max((other for other in typical_ms if other < kind), key=len)]
            period = self._period([one.step for one in self.all if kind <= one.held])
            found[kind] = (short_ms - lesser_ms) / period  # below 0 if an epoch's first batch is a small one
            if long_ms:
                found[kind] += (fmean(long_ms.values()) - short_ms) / self._period(list(long_ms))
            typical_ms[kind] = short_ms
        return found

    def _period(self, places: list[int]) -> float:
        """The steps from one to the next. If the next is overdue, as after a script's last save, they are rarer."""
        return max(mean_gap(places), (self._steps - places[0]) / len(places))


def _places(pauses: Sequence[Break | Pause], what: str) -> list[int]:
    return [one.step for one in pauses if what in one.held]


def mean_gap(places: list[int]) -> float:
    """The steps between two pauses. The script's start counts only if there is no other: the first may come early."""
    return (places[-1] - places[0]) / (len(places) - 1) if len(places) > 1 else places[0] - 1
