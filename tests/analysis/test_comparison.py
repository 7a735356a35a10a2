import pytest

from runner.analysis.comparison import compare, conclusion, sameness
from runner.records.results import Speedup
from runner.records.samples import Fingerprint
from tests.support.records import planned
from tests.support.scripted import ScriptedTestbed, measured, steady


def speedup(low, high):
    verdict = "same" if 0.98 < low < high < 1.02 else "faster" if low > 1 else "inconclusive"
    return Speedup("eager", (low + high) / 2, low, high, verdict)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((1.1, 1.2), (1.9, 2.0), "holds"),
        ((0.99, 1.01), (0.995, 1.015), "holds"),
        ((1.9, 2.1), (0.99, 1.01), "does not hold"),
        ((1.9, 2.1), (0.9, 1.01), "does not hold"),
        ((1.1, 1.2), (0.9, 1.3), "cannot be told"),
        ((1.01, 1.04), (1.0, 1.019), "cannot be told"),
    ],
)
def test_conclusions(a, b, expected):
    assert conclusion(speedup(*a), speedup(*b), 0.02)[0] == conclusion(speedup(*b), speedup(*a), 0.02)[0] == expected


def test_a_slower_machine_is_no_regression_and_lone_cells_are_listed():
    a = measured(planned("mode=eager,trace,script"), ScriptedTestbed(steady(eager=10, trace=8, script=9)))
    b = measured(planned("mode=eager,trace,freeze"), ScriptedTestbed(steady(eager=30, trace=24, freeze=9)))
    found = compare(a, b)
    assert [(match.name, match.conclusion) for match in found.cells] == [("eager", None), ("trace", "holds")]
    assert (found.only_in_a, found.only_in_b) == (["script"], ["freeze"])


def test_rounding_is_told_from_other_weights():
    ours = Fingerprint("a", [0.5, -1.25])
    assert sameness(ours, ours) == "same"
    assert sameness(ours, Fingerprint("b", [0.5000001, -1.25])) == "rounding"
    assert sameness(ours, Fingerprint("b", [0.51, -1.25])) == "different"
