"""Searching a line of commits for those that explain why its last is slower than its first."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from runner.records.results import Speedup

MUCH = 0.2  # of the whole slowdown: a smaller cause is not named, and a smaller remainder is not searched
MOST_SEARCHES = 4  # along one line
# Multiples of the sweep's budget: each is tried only if the one before has not decided.
SEARCHING, CONFIRMING = (0.5, 2), (1, 4)

# Measures a new commit's speedup over an old one, with more effort until it is decided. None if either does not run.
Compare = Callable[[str, str, tuple[float, ...], Callable[[Speedup], bool]], Speedup | None]
Branches = Callable[[str, str], list[list[str]]]  # given a parent and its child, lists the branches that were merged


@dataclass(frozen=True)
class Boundary:
    last_good: str
    first_bad: str
    skipped: list[str]  # the commits between the two, which do not run


@dataclass(frozen=True)
class Suspect:
    boundary: Boundary
    speedup: Speedup | None  # across the boundary
    share: float  # of the whole slowdown, in logarithms, so that the shares of all commits add up to 1
    merge: str | None = None  # the merge commit that brought the suspect in

    @property
    def is_cause(self) -> bool:
        return self.speedup is not None and self.speedup.verdict == "slower" and self.share >= MUCH


class Bisector:
    def __init__(self, compare: Compare, branches: Branches, whole: Speedup, margin: float) -> None:
        self._compare, self._branches, self._whole, self._margin = compare, branches, whole, margin

    def suspects(self, commits: list[str], speedup: Speedup, merge: str | None = None) -> list[Suspect]:
        """Bisect and return the suspects, the worst first. `speedup` is the last commit's over the first's."""
        waiting, found = [(commits, speedup)], []
        for _ in range(MOST_SEARCHES):
            if not waiting:
                break
            waiting.sort(key=lambda part: part[1].value)
            line, across = waiting.pop(0)
            boundary = self._halfway(line, across)
            start, end = line.index(boundary.last_good), line.index(boundary.first_bad)
            step = across if end - start == len(line) - 1 else confirm(self._compare, line[start], line[end])
            suspect = Suspect(boundary, step, self._share(step), merge)
            found += self._within_merge(suspect) or [suspect]
            rest = across.value / (step.value if step else 1)
            if self._share(across) - suspect.share >= MUCH and rest * (1 + self._margin) < 1:
                waiting += self._slow_ones([line[: start + 1], line[end:]])
        return sorted(found, key=lambda one: -one.share)

    def _halfway(self, line: list[str], across: Speedup) -> Boundary:
        """Find where half of the slowdown has happened. Looking for any slowdown would stop at a small, early one."""
        half = math.sqrt(across.value)

        def is_past_half(commit: str) -> bool | None:
            found = self._compare(line[0], commit, SEARCHING, lambda one: not one.low < half < one.high)
            return None if found is None else found.value < half  # after a wrong guess, the rest is searched

        return search(line, is_past_half)

    def _within_merge(self, suspect: Suspect) -> list[Suspect]:
        """Return the causes on the branches that the suspect merged. If there are none, the merge itself is slow."""
        boundary = suspect.boundary
        lines = self._branches(boundary.last_good, boundary.first_bad) if suspect.is_cause else []
        slow = self._slow_ones([] if boundary.skipped else lines)
        return [one for line in slow for one in self.suspects(*line, boundary.first_bad) if one.is_cause]

    def _slow_ones(self, lines: list[list[str]]) -> list[tuple[list[str], Speedup]]:
        measured = ((line, confirm(self._compare, line[0], line[-1])) for line in lines if len(line) > 1)
        return [(line, one) for line, one in measured if one and one.verdict == "slower" and self._share(one) >= MUCH]

    def _share(self, speedup: Speedup | None) -> float:
        return math.log(speedup.value) / math.log(self._whole.value) if speedup else 0


def confirm(compare: Compare, old: str, new: str) -> Speedup | None:
    return compare(old, new, CONFIRMING, lambda found: found.verdict != "inconclusive")


def search(commits: list[str], is_slower: Callable[[str], bool | None]) -> Boundary:
    """Bisect from a good first commit to a bad last one. `is_slower` returns None for a commit that does not run."""
    good, bad = 0, len(commits) - 1
    skipped: set[int] = set()
    while untried := [index for index in range(good + 1, bad) if index not in skipped]:
        middle = untried[len(untried) // 2]
        answer = is_slower(commits[middle])
        if answer is None:
            skipped.add(middle)
        else:
            good, bad = (good, middle) if answer else (middle, bad)
    return Boundary(commits[good], commits[bad], commits[good + 1 : bad])
