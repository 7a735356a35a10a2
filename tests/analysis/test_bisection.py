import pytest

from runner.analysis.bisection import Boundary, judge, search
from runner.records.results import Speedup

COMMITS = [*"abcdefghi"]


@pytest.mark.parametrize("culprit", COMMITS[1:])
def test_the_first_slower_commit_is_found_in_three_comparisons(culprit):
    asked = []
    found = search(COMMITS, lambda commit: asked.append(commit) or commit >= culprit)
    assert (found, len(asked)) == (Boundary(chr(ord(culprit) - 1), culprit, []), 3)


@pytest.mark.parametrize(("broken", "found"), [("ec", Boundary("f", "g", [])), ("ef", Boundary("d", "g", ["e", "f"]))])
def test_commits_that_do_not_run_are_skipped_and_named_if_they_could_be_the_cause(broken, found):
    assert search(COMMITS, lambda commit: None if commit in broken else commit >= "g") == found


@pytest.mark.parametrize(
    ("low", "high", "verdict", "answer"),
    [(0.94, 0.96, "slower", True), (0.99, 1.01, "same", False), (0.95, 1.01, "inconclusive", None)],
)
def test_a_comparison_has_three_outcomes(low, high, verdict, answer):
    whole = Speedup("old", 0.95, 0.94, 0.96, "slower")
    assert judge(Speedup("old", (low + high) / 2, low, high, verdict), whole, 0.02) is answer
