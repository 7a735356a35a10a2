"""Searching a line of commits for the first that is slower than the first of all."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from runner.records.results import Speedup


@dataclass(frozen=True)
class Boundary:
    last_good: str
    first_bad: str
    skipped: list[str]  # those between the two, which do not run


def search(commits: list[str], is_slower: Callable[[str], bool | None]) -> Boundary:
    """The first commit is good and the last is bad. `is_slower` answers None for a commit that does not run."""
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


def judge(speedup: Speedup, whole: Speedup, margin: float) -> bool | None:
    """Whether a commit is slower, or None to measure more. `whole` is the last commit's speedup."""
    if speedup.verdict == "slower":
        return True
    return False if speedup.low >= min(1 / (1 + margin), math.sqrt(whole.value)) else None


def guess(speedup: Speedup, whole: Speedup) -> bool:
    """The nearer end, where measuring more has not decided. A wrong guess fails the final comparison."""
    return speedup.value < math.sqrt(whole.value)
