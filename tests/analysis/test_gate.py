from dataclasses import replace

import pytest

from runner.analysis.exit_status import judge
from runner.records.errors import CellError
from runner.render.answers import gate
from tests.support.records import planned_once
from tests.support.scripted import ScriptedTestbed, measured


def gated(axes, outcomes, **noise):
    """An outcome is a step time or a status, for each cell in order."""
    asked = planned_once(*axes.split(), "gate=true")
    by_name = dict(zip((cell.name for cell in asked.cells), outcomes, strict=True))

    def on_request(name, do):
        if isinstance(by_name[name], str):
            raise CellError(by_name[name], "scripted")

    testbed = ScriptedTestbed(lambda name, call: by_name[name], **noise)
    testbed.on_request = on_request
    return measured(asked, testbed)


LABELS, REVISIONS = "label=a,b", "revision=old,new mode=eager,script"


@pytest.mark.parametrize(
    ("axes", "outcomes", "status"),
    [
        (LABELS, (10, 10), 0),
        (LABELS, (10, 9), 0),
        (LABELS, (10, 10.5), 4),
        (LABELS, (10, "failed"), 3),
        (LABELS, (10, "unsupported"), 3),
        (LABELS, ("failed", "failed"), 3),
        (LABELS, ("unsupported", "unsupported"), 3),
        (LABELS, ("failed", 10), 5),
        (LABELS, ("unsupported", 10), 5),
        (LABELS, (10, "skipped"), 5),
        (REVISIONS, (10, 20, 10, 20), 0),
        (REVISIONS, (10, "unsupported", 10, "unsupported"), 0),
        (REVISIONS, (10, 5, 10, 9), 4),
        (REVISIONS, (10, 5, 12, "wrong"), 4),
        (REVISIONS, ("failed", 5, 10, 9), 4),
        (REVISIONS, (10, 5, 10, "unsupported"), 3),
        (REVISIONS, (10, "timeout", 10, "oom"), 3),
        (REVISIONS, (10, "wrong", 10, "unsupported"), 3),
        (REVISIONS, (10, "wrong", 10, 5), 5),
        (REVISIONS, ("failed", "failed", 10, 5), 5),
    ],
)
def test_the_exit_status(axes, outcomes, status):
    results = gated(axes, outcomes)
    assert judge(results)[0] == status
    assert ("Gate passed" in gate.render(results, *judge(results))) == (status == 0)


def test_noise_leaves_it_undecided():
    assert judge(gated(LABELS, (10, 10), by_process=0.2))[0] == 5


def test_a_cell_is_held_against_its_own_old_version():
    results = gated(REVISIONS, (10, 5, 10, 9))
    baselines = [cell.gate and cell.gate.baseline for cell in results.cells]
    assert baselines == [None, None, "revision=old eager", "revision=old script"]
    assert "revision=new script is slower than revision=old script" in gate.render(results, *judge(results))


def test_it_allows_for_the_number_of_comparisons():
    cell = gated("label=range(10)", [10] * 10, by_process=0.01).cells[1]
    assert cell.gate.high - cell.gate.low > 1.4 * (cell.speedup.high - cell.speedup.low)
    assert (cell.gate.confidence, cell.speedup.confidence) == pytest.approx((1 - 0.05 / 9, 0.95))


def test_but_passing_needs_no_such_allowance():
    compared = gated("label=range(10)", [10 + 0.03 * step for step in range(10)], by_process=0.01).cells[1:]
    assert any(cell.gate.low < 1 / 1.02 <= cell.speedup.low for cell in compared)
    assert [cell.slowdown_ruled_out for cell in compared] == [cell.speedup.low >= 1 / 1.02 for cell in compared]


def test_a_way_that_only_the_new_version_skips_leaves_it_undecided():
    results = gated(REVISIONS, (10, 5, 10, 5))
    newly_skipped = replace(results.cells[3], status="skipped", reason="it sets that by itself", gate=None)
    assert judge(replace(results, cells=[*results.cells[:3], newly_skipped])) == (5, ["revision=new script"])


@pytest.mark.parametrize(("rows", "status"), [(1, 0), (0.25, 5)])
def test_shorter_steps_of_a_script_on_fewer_rows_leave_it_undecided(rows, status):
    results = gated(LABELS, (10, 5))
    old, new = results.cells
    facts = replace(new.facts, rows=rows)
    results = replace(results, cells=[old, replace(new, facts=facts, not_compared="other", does_other_work=True)])

    assert judge(results)[0] == status
    assert ("has another batch size" in gate.blocks(results, *judge(results))[0][0].text) == bool(status)
