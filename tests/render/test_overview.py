"""Sweeps of several groups, and what a reader must not miss."""

import re
from dataclasses import replace

import pytest

from runner.records.results import Finding, Speedup
from runner.render.formats import charts, html, terminal
from runner.render.sweep import overview, wording
from runner.tracking import tags
from tests.support.records import planned_once
from tests.support.scripted import ScriptedReplicate, ScriptedTestbed, measured

MATRIX = "batch_size=2,8,32", "mode=eager,trace,script"


def with_rows(results):
    """A scripted replicate has one row."""

    def scaled(cell):
        rows = cell.setup.batch_size
        return replace(cell, samples_per_s=rows * cell.samples_per_s, facts=replace(cell.facts, rows=rows))

    return replace(results, cells=[scaled(cell) for cell in results.cells])


def sweep(step_ms, *arguments, **noise):
    def time(name, call):
        return step_ms[int(re.search(r"batch_size=(\d+)", name)[1])] * (0.8 if "trace" in name else 1)

    asked = planned_once(*arguments, "measure=quick")
    return with_rows(measured(asked, ScriptedTestbed(time, **noise)))


@pytest.fixture(scope="module")
def matrix():
    return sweep({2: 10, 8: 20, 32: 40}, *MATRIX)


@pytest.fixture(scope="module")
def with_a_wrong_cell(matrix):
    wrong = {"status": "wrong", "reason": "it disagrees with eager", "step_ms": None, "speedup": None}
    return replace(matrix, cells=[*matrix.cells[:-1], replace(matrix.cells[-1], **wrong)])


def test_it_opens_with_the_best_way_in_each_group_and_the_best_batch_sizes(matrix):
    assert [row[:3] + row[4:] for row in overview.table(matrix).rows] == [
        ["batch 2", "trace", "1.25", "8.00 (50)", "250", f"{ScriptedReplicate.MEMORY_MB}"],
        ["batch 8", "trace", "1.25", "16.0 (50)", "500", f"{ScriptedReplicate.MEMORY_MB}"],
        ["batch 32", "trace", "1.25", "32.0 (43)", "1,000", f"{ScriptedReplicate.MEMORY_MB}"],
    ]
    answer = "For throughput, batch 32 is best (1,000 samples/s). For latency, batch 2 is best (8.00 ms)."
    assert overview.best_batch_sizes(matrix) == [answer]


def test_groups_are_not_ranked_within_their_intervals():
    (answer,) = overview.best_batch_sizes(sweep({2: 10, 8: 20, 32: 79}, *MATRIX, by_process=0.03))
    assert answer.startswith("For throughput, batches 8 and 32 cannot be told apart")


def test_a_smaller_batch_does_not_win_by_doing_less():
    results = sweep({1: 10, 64: 11}, "batch_size=1,64", "versus=[batch_size]")
    assert wording.answer(*results.by_group()[0]).startswith("For throughput, batch 64 is best")


def test_a_note_that_groups_share_is_said_once(matrix):
    cells = [replace(cell, facts=replace(cell.facts, mutates_inputs=True)) for cell in matrix.cells]
    for text in terminal.render(replace(matrix, cells=cells)), html.render(replace(matrix, cells=cells)):
        assert (text.count("changes its"), text.count("In every group")) == (1, 1)


def test_the_others_that_are_faster_are_counted_as_more():
    results = measured(planned_once("label=range(7)"), ScriptedTestbed(lambda name, call: 20 - int(name)))
    assert wording.answer(*results.by_group()[0]).endswith("5 more cells are faster.")


def test_a_way_has_one_colour_in_every_chart(matrix):
    styles = charts.styles(matrix)
    drawn = [*charts.throughput_charts(matrix), *charts.group_charts(matrix.cells[3:6], styles)]
    assert len({(curve.name, curve.style) for chart in drawn for curve in chart.series}) == 3


def test_the_report_keeps_every_message_and_marks_a_clipped_interval(matrix):
    cells = [replace(cell, findings=[Finding("code", f"Message {n}.", "")]) for n, cell in enumerate(matrix.cells)]
    cells[1] = replace(cells[1], speedup=Speedup("eager", 5.2, 0.05, 519, "inconclusive"))
    page = html.render(replace(matrix, cells=cells))
    assert all(text in page for text in ("←", "→", "p90", *(f"Message {n}." for n in range(9))))


def test_a_long_description_keeps_its_opening_and_its_end_and_cuts_no_row():
    paragraphs = [f"group {n}\n" + "a row\n" * 60 + "last row" for n in range(60)]
    text = tags.description("[Report](link)", "\n\n".join(paragraphs))
    assert len(text) <= tags.LONGEST_TAG and text.count("group") == text.count("last row")
    assert (paragraphs[0] in text, paragraphs[-1] in text, text.count("More in the report")) == (True, True, 1)


def test_a_wrong_cell_is_named_first_in_the_terminal(with_a_wrong_cell):
    assert "batch_size=32 script: wrong: it disagrees" in terminal.render(with_a_wrong_cell).partition("\n\n")[0]


def test_and_on_a_phone_where_the_verdicts_are_on_screen(with_a_wrong_cell, page):
    page.set_viewport_size({"width": 390, "height": 844})
    page.set_content(html.render(with_a_wrong_cell))
    assert page.get_by_text("it disagrees with eager").first.bounding_box()["y"] < 300
    verdicts = page.get_by_role("cell", name=re.compile("^(faster|same|wrong)$")).all()
    assert len(verdicts) >= 6 and all(box["x"] + box["width"] <= 390 for box in (v.bounding_box() for v in verdicts))
