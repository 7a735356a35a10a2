import math

import pytest

from runner.analysis.across_sweeps.bisection import Bisector, Boundary, search
from runner.records.results import Speedup
from runner.render.answers.bisection import answer

COMMITS = [*"abcdefghi"]


@pytest.mark.parametrize("culprit", COMMITS[1:])
def test_the_first_slower_commit_is_found_in_three_comparisons(culprit):
    asked = []
    found = search(COMMITS, lambda commit: asked.append(commit) or commit >= culprit)
    assert (found, len(asked)) == (Boundary(chr(ord(culprit) - 1), culprit, []), 3)


@pytest.mark.parametrize(("broken", "found"), [("ec", Boundary("f", "g", [])), ("ef", Boundary("d", "g", ["e", "f"]))])
def test_commits_that_do_not_run_are_skipped_and_named_if_they_could_be_the_cause(broken, found):
    assert search(COMMITS, lambda commit: None if commit in broken else commit >= "g") == found


def bisected(costs, commits=COMMITS, branches=None, noisy=(), broken=""):
    """`costs` has the factor by which a commit slows the step. A branch's commits are capitals."""
    asked = []

    def time(commit):
        own = (factor for at, factor in costs.items() if at.isupper() == commit.isupper() and at <= commit)
        return math.prod(own)

    def compare(old, new, efforts, is_decided):
        asked.append(old + new)
        value, reach = time(old) / time(new), 2 if old + new in noisy else 1.005
        verdict = "inconclusive" if reach == 2 else "slower" if value < 1 / 1.02 else "same"
        return None if new in broken else Speedup(old, value, value / reach, value * reach, verdict)

    whole = compare(commits[0], commits[-1], (), None)
    bisector = Bisector(compare, lambda parent, commit: (branches or {}).get(commit, []), whole, 0.02)
    suspects = bisector.suspects(commits, whole)
    causes = [(one.boundary.first_bad, round(one.share, 2)) for one in suspects if one.is_cause]
    return causes, answer(suspects, whole, lambda parent, commit: commit, {}), asked


@pytest.mark.parametrize(
    ("costs", "causes"),
    [
        ({"c": 1.03, "h": 1.5}, [("h", 0.93)]),
        ({"b": 1.5, "h": 1.03}, [("b", 0.93)]),
        ({"c": 1.2, "h": 1.5}, [("h", 0.69), ("c", 0.31)]),
        ({"b": 1.5, "e": 1.1, "i": 1.4}, [("b", 0.48), ("i", 0.4)]),
        ({"b": 1.3, "e": 1.35, "h": 1.4}, [("h", 0.37), ("e", 0.33), ("b", 0.29)]),
    ],
)
def test_the_commits_that_explain_it_are_named_with_their_shares(costs, causes):
    found, said, _ = bisected(costs)

    assert found == causes and f"which explains about {causes[0][1]:.0%} of the slowdown" in said


def test_a_small_rest_is_not_looked_for_and_a_large_one_that_has_no_commit_is_said():
    assert len(bisected({"c": 1.03, "h": 1.5})[2]) == 5  # the ends, three halvings, and the step
    assert "No commit was found for the other 40%" in bisected(dict.fromkeys("bcdefgh", 1.04) | {"i": 1.5})[1]


def test_only_small_steps_are_called_creeping():
    found, said, _ = bisected(dict.fromkeys(COMMITS[1:], 1.03))
    assert not found and "may have crept in" in said

    found, said, _ = bisected({"e": 1.55}, noisy=["de"])
    assert not found and "too noisy" in said and "crept" not in said


def test_a_range_of_one_commit_needs_no_second_comparison():
    found, said, asked = bisected({"b": 1.55}, commits=["a", "b"])

    assert (found, asked) == ([("b", 1)], ["ab"]) and "explains all of the slowdown" in said


def test_a_merge_is_followed_into_its_branch_and_blamed_only_if_that_is_not_slower():
    branches = {"e": [[*"ABCD"]]}

    found, said, _ = bisected({"e": 1.5, "C": 1.5}, branches=branches)

    assert found == [("C", 1)] and "C, merged by e, is 1.50× slower" in said
    assert bisected({"e": 1.5}, branches=branches)[0] == [("e", 1)]


def test_where_the_cause_may_be_a_commit_that_does_not_run_all_of_them_are_named():
    assert "One of e, f and g explains all of it" in bisected({"g": 1.5}, broken="ef")[1]
