"""The terminal, the report and MLflow tell the same story of every stored sweep."""

import html as markup
import re
from dataclasses import replace
from pathlib import Path

import pytest

from runner.analysis.ranking import by_goal
from runner.engine.outcome import Outcome
from runner.render.answers import best
from runner.render.formats import charts, html, terminal
from runner.render.numbers import figure, with_interval
from runner.render.sweep import overview, run_names, sections
from runner.storage.folder import SweepFolder, read_results
from runner.tracking import names, tags
from tests.support.records import planned_once
from tests.support.scripted import ScriptedTestbed, measured

TESTS = Path(__file__).parent.parent
FILES = sorted([*TESTS.glob("stored/*/results.json"), *TESTS.glob("manual/*.json")])
LEADS = r"( is (probably )?[\d.,]+× faster than| wins\.| is the best way)"
UNBEATEN = "(is clearly faster than|Nothing beats)"


@pytest.fixture(
    scope="module", params=FILES, ids=lambda file: file.parent.name if file.stem == "results" else file.stem
)
def results(request):
    return read_results(request.param)


def stored(name):
    return read_results(TESTS / f"manual/{name}.json")


def text_of(page):
    return " ".join(markup.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def answers(results):
    blocks = (block for block in sections.sweep_blocks(results) if isinstance(block, list))
    return [line.text for block in blocks for line in block if line.kind == "answer"]


def test_the_report_has_the_terminals_answers(results):
    page = text_of(html.render(results))

    assert answers(results) and all(answer in page for answer in answers(results))


def test_mlflow_stars_the_cell_that_the_answer_names(results):
    runs = run_names.of_cells(results)
    groups = results.by_group()

    for (_, cells), answer in zip(groups, answers(results)[-len(groups) :], strict=True):
        claimed = [cell for cell in cells if re.search(rf"(^|[.:] ){re.escape(cell.way)}{LEADS}", answer)][:1]
        unbeaten = [cell for cell in cells if re.search(rf"{UNBEATEN} {re.escape(cell.way)}[.,]", answer)]
        starred = [cell for cell in cells if "★" in runs[cell.id]["name"]]
        is_open = len(cells) == 1 or (not claimed and "inconclusive" in answer)
        assert starred == (claimed or unbeaten) or (is_open and not starred), answer


def test_each_figure_is_the_same_in_all_three(results):
    if results.best and results.cells[0].setup.goal == "batch":
        assert str(best.winner(results).setup.batch_size) in run_names.of_sweep(results)
        return
    screen, page = " ".join(terminal.render(results).split()), text_of(html.render(results))
    runs = run_names.of_cells(results)

    for cell in (cell for cell in by_goal(results).cells if cell.step_ms):
        logged = names.cell_metrics(cell)
        step = figure(logged.get("step_ms/mean", logged["step_ms/median"]))
        assert step in screen and step in page
        if cell.speedup:
            assert logged["speedup/value"] == pytest.approx(cell.speedup.value, rel=1e-5)
            assert all(with_interval(cell.speedup) in view for view in (screen, page, runs[cell.id]["answer"]))


def test_mlflow_says_why_each_candidate_lost():
    results = stored("best")
    runs, outcomes = run_names.of_cells(results), {row[0]: row[-1] for row in best.table(results).rows}

    for position, cell in enumerate(best.ranked(results)):
        assert runs[cell.id]["answer"].endswith(outcomes[cell.name])
        assert ("lost" in tags.of_cell(cell, position, results)) == (position > 0)


def test_a_script_is_logged_without_a_batch_size():
    assert "batch_size" not in names.cell_params(stored("script").cells[0])
    assert names.cell_params(stored("first_sweep").cells[0])["batch_size"] == "1"


@pytest.mark.parametrize("name", ["ranks", "instances"])
def test_total_time_is_that_of_the_samples_at_the_cells_throughput(name):
    results = stored(name)
    (chart,) = (one for one in charts.group_charts(results.cells, charts.styles(results)) if "Total" in one.title)

    assert chart.x_title == "samples"
    for cell, curve in zip(results.cells, chart.series, strict=True):
        (_, start_s), *_, (samples, end_s) = curve.points
        assert samples / (end_s - start_s) == pytest.approx(cell.samples_per_s, rel=0.01)


def test_best_opens_with_the_gain_the_cost_and_the_two_lines():
    opening = terminal.render(stored("best"), brief=True).splitlines()[:10]

    assert "  import best" in opening and "  fast = best.load()" in opening
    assert "float32[1, 3, 224, 224]" not in terminal.render(stored("best"), brief=True)
    assert "float32[1, 3, 224, 224]" in html.render(stored("best"))


def test_bfloat16_is_not_advised_on_a_cpu_that_lacks_it():
    results = stored("best")

    def advice(instructions):
        first = replace(results.cells[0], environment=results.cells[0].environment | {"instructions": instructions})
        return best.with_lossy_ways(replace(results, cells=[first, *results.cells[1:]]))[0]

    assert "bfloat16" in advice("x86_64 avx512_bf16") and "bfloat16" not in advice("x86_64 avx2")


@pytest.mark.parametrize(("lines", "times"), [(24, 2), (60, 1)])
def test_the_answer_is_repeated_only_once_it_has_scrolled_away(monkeypatch, lines, times):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("LINES", str(lines))

    blocks = Outcome(stored("best"), SweepFolder(Path("out"))).blocks()

    assert terminal.as_text(blocks).count("onnx is the best way") == times


def test_a_shorter_step_on_fewer_rows_is_no_win_in_any_view():
    plan = planned_once("model=simple_net,pointwise_mlp", "batch_size=512,1", "versus=[batch_size]", "measure=quick")
    results = measured(plan, ScriptedTestbed(lambda name, call: 20 if "512" in name else 10, jitter=0.002))
    cells = [
        replace(
            one,
            facts=replace(one.facts, rows=one.setup.batch_size),
            samples_per_s=one.setup.batch_size / one.step_ms.mean,
        )
        for one in results.cells
    ]
    results = replace(results, cells=cells)

    screen = " ".join(terminal.render(results, brief=True).split())

    assert "beaten" not in screen and "For throughput, batch 512 is best" in screen and "latency, batch 1 is" in screen
    assert [row[1] for row in overview.table(results).rows] == ["batch_size=512 (by samples/s)"] * 2
    assert "★" not in str(run_names.of_cells(results))


def test_an_unsettled_baseline_gets_no_star():
    results = stored("inconclusive")

    assert "★" not in str(run_names.of_cells(results))
