"""A page agrees with itself, with the terminal and with MLflow, and a phone shows what matters."""

import itertools
import math
from dataclasses import replace

import pytest

from runner.analysis.ranking import by_goal
from runner.records.results import Best, Evaluation, Finding, Speedup
from runner.render.formats import geometry, html, terminal
from runner.render.sweep import overview, run_names
from runner.tracking import names, tags
from tests.support.records import planned_once
from tests.support.scripted import ScriptedTestbed, measured


def sweep(*arguments, step_ms=lambda name: 10 if "eager" in name else 8):
    testbed = ScriptedTestbed(lambda name, call: step_ms(name), jitter=0.002)
    return measured(planned_once(*arguments, "measure=quick"), testbed)


def with_cells(results, change):
    return replace(results, cells=[replace(cell, **change(cell)) for cell in results.cells])


@pytest.fixture(scope="module")
def search():
    """A step of 512 rows takes 2.5 times as long as one of a single row."""
    results = sweep(
        "batch_size=1,512", "mode=eager,trace", "versus=[batch_size]", step_ms=lambda name: 25 if "512" in name else 10
    )
    results = with_cells(
        results,
        lambda cell: {
            "setup": replace(cell.setup, goal="throughput"),
            "facts": replace(cell.facts, rows=cell.setup.batch_size),
            "evaluation": Evaluation("accuracy", 200, 0.9, 0.9, 0, -0.01, 0.01),
            "peak_memory_mb": 100,
        },
    )
    baseline, level, winner, twin = results.cells
    claim = Speedup(baseline.name, 206, 201, 211, "faster", 0.98)
    lost = dict.fromkeys((baseline.id, level.id), "slower")
    return replace(results, best=Best(winner.id, [twin.id], claim, confirmed=True, lost=lost, lost_codes=lost))


def test_a_winner_by_throughput_has_one_interval_and_is_nowhere_slower(search, page):
    page.set_content(html.render(search))
    text = page.locator("main").inner_text()
    assert "slower" not in text
    assert (page.locator(".slower").count(), page.locator(".range.faster").count()) == (0, 2)
    for shown in text, terminal.render(search, brief=True):
        assert " ".join(shown.split()).count("[201, 211]") == 2  # the answer, and its row
        assert "90.0%" in shown
    winner, twin = by_goal(search).cells[2:]
    assert twin.speedup.value == pytest.approx(512 / 2.5, rel=0.01)
    assert (tags.of_cell(twin, 0, search)["verdict"], names.cell_metrics(winner)["speedup/low"]) == ("faster", 201)
    assert run_names.of_sweep(search).startswith("206× batch 512 eager, by throughput")
    unconfirmed = replace(search, best=replace(search.best, confirmed=False))
    assert run_names.of_sweep(unconfirmed).startswith("unconfirmed: ")
    assert ["★" in str(run_names.of_cells(results)) for results in (search, unconfirmed)] == [True, False]


def test_only_the_table_of_candidates_has_speedups_beside_it(search):
    with_losses = with_cells(search, lambda cell: {"losses": [2.0, 1.0]})

    text = html.render(with_losses)

    assert "loss at step" in text and text.count("Only the finalists") == 1


def test_equal_candidates_hide_no_point(search, page):
    page.set_content(html.render(search))
    for chart in page.locator("figure").filter(has_text="Speed against").all():
        centres = chart.locator("circle").evaluate_all("all => all.map(c => [c.cx.baseVal.value, c.cy.baseVal.value])")
        assert min(itertools.starmap(math.dist, itertools.combinations(centres, 2))) >= 2 * geometry.RADIUS


def test_a_gates_report_opens_with_its_outcome(page):
    results = sweep("mode=eager,trace,script", "gate=true", step_ms=lambda name: 12 if name == "script" else 10)
    page.set_content(html.render(results))
    assert page.locator("main").inner_text().startswith("Gate failed: script is slower than eager.")
    assert page.locator("table").first.get_by_role("cell", name="slower").count() == 1
    assert run_names.of_sweep(results).startswith("gate FAILED")


def test_a_way_that_may_yet_be_faster_leaves_the_best_one_unsettled():
    wide = Speedup("eager", 0.85, 0.25, 2.89, "inconclusive")
    results = with_cells(sweep("mode=eager,trace", "batch_size=1,2"), lambda cell: {"speedup": cell.speedup and wide})
    assert overview.table(results).rows[0][1] == "eager (not settled)"
    assert run_names.of_cells(results)[results.cells[1].id]["name"] == "0.85×? batch 1 · trace"


@pytest.mark.parametrize("width", [1280, 390])
def test_a_gpus_columns_fit_and_a_phone_keeps_the_step_time(page, width):
    on_gpu = {
        "peak_device_memory_mb": 12_345,
        "peak_device_reserved_mb": 23_456,
        "phases_ms": {"forward": 3, "backward": 5},
        "unsynchronized_phases_ms": {"forward": 0.1, "backward": 0.2},
        "findings": [Finding("code", "The model's `<b>cache` grows.", "Reset it.")],
    }
    results = with_cells(sweep("mode=eager,trace", "memory_format=contiguous,channels_last"), lambda cell: on_gpu)
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(html.render(results))
    for name in "step ms", "speedup [95%]", "verdict":
        box = page.locator("table").first.get_by_text(name, exact=True).bounding_box()
        assert box["x"] + box["width"] <= width
    assert all(page.get_by_text(text, exact=True).first.is_visible() for text in ("12,345", "23,456", "unsynced"))
    assert page.locator(".finding code").inner_text() == "<b>cache"
    assert page.evaluate("document.documentElement.scrollWidth") <= width
