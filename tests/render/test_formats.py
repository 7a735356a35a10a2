import csv as csv_reader
import io
import shlex
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from runner.records.samples import Layer
from runner.render.formats import csv, html, markdown, terminal
from runner.render.progress import Progress
from runner.render.sweep import command_lines, wording
from tests.support.records import planned
from tests.support.scripted import ScriptedTestbed, measured, steady

HOSTILE = ["<script>document.title='ran'</script>", "[red]a|b[/red]", "=1+1", "**x** `y` \x1b[2J"]


@pytest.fixture(scope="module")
def hostile():
    results = measured(planned("label=range(4)"), ScriptedTestbed(lambda name, call: 10 + int(name)))
    cells = [
        replace(c, name=text, way=text, layers=[Layer(text, 1, 2)])
        for c, text in zip(results.cells, HOSTILE, strict=True)
    ]
    return replace(
        results, cells=[*cells, replace(planned().cells[0], group=cells[0].group, status="failed", reason=HOSTILE[0])]
    )


def test_text_stays_text_on_the_terminal(hostile):
    text = terminal.render(hostile)
    assert "[red]a|b[/red]" in text
    assert "\x1b" not in text


def test_long_names_wrap_and_no_number_is_cut():
    asked = planned("mode=trace,script", "bailout_depth=default,0", "requires_grad=inference_mode,no_grad")
    lines = terminal.render(measured(asked, ScriptedTestbed(lambda name, call: len(name)))).splitlines()
    assert max(map(len, lines)) <= 80
    assert sum("] " in line and line.endswith(("faster", "slower")) for line in lines) == 7


def test_text_stays_text_in_markdown(hostile):
    page = MarkdownIt("commonmark").enable("table").render(markdown.render(hostile))
    assert "<script" not in page
    assert "<td>[red]a|b[/red]</td>" in page
    assert "<td>**x** `y`" in page


def test_text_stays_text_in_csv(hostile):
    assert [row["name"] for row in csv_reader.DictReader(io.StringIO(csv.render(hostile)))][2] == "'=1+1"


def test_text_stays_text_in_the_report(hostile, page):
    page.set_content(html.render(hostile))
    assert page.locator("script").count() == 0
    assert page.get_by_role("cell", name=HOSTILE[0], exact=True).count() >= 3


def test_the_report_draws_only_what_it_has_data_for(page):
    page.set_content(html.render(measured(planned("mode=eager,trace"), ScriptedTestbed(steady(eager=10, trace=8)))))
    assert page.locator(".answer").inner_text() == "trace is 1.25× faster than eager and pays off from the start."
    assert page.locator("figcaption").all_inner_texts() == ["Time by call number", "Total time, start-up included"]
    assert page.locator("h2, h3").all_inner_texts() == ["Start-up and memory", "To repeat it", "Environment"]


def test_a_report_of_300_cells_fits_the_page_and_loads_nothing(page):
    asked = planned("batch_size=range(1,26)", "mode=trace,script,freeze", "bailout_depth=default,0,1,2")
    requests = []
    page.on("request", requests.append)
    page.set_content(html.render(measured(asked, ScriptedTestbed(lambda name, call: 40 + len(name)))))
    assert page.locator("summary:visible").count() == 25
    page.locator("summary").first.click()
    assert page.locator(".grid:visible td").count() == 12
    assert page.get_by_text("Throughput against batch size").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert requests == []


@pytest.mark.parametrize(
    ("step_ms", "answer"),
    [
        ({"trace": 12, "script": 15}, "eager wins. trace is 1.20× slower. script is 1.50× slower."),
        ({"trace": 10, "script": 10}, "Nothing beats eager. trace and script are the same, within 2%."),
        (
            {"trace": 10, "script": 5},
            "script is 2.00× faster than eager and pays off from the start. trace is the same, within 2%.",
        ),
    ],
)
def test_the_answer(step_ms, answer):
    results = measured(planned("mode=eager,trace,script"), ScriptedTestbed(steady(eager=10, **step_ms)))
    assert wording.answer(*results.by_group()[0]) == answer


def test_the_command_that_settles_a_cell_names_that_cell_and_its_baseline():
    asked = planned(
        "mode=eager,trace,compile", "mode.backend=eager", "bailout_depth=0,1", "batch_size=1,2", "label=a b"
    )
    results = measured(
        asked, ScriptedTestbed(lambda name, call: 10 if "eager" in name or "=1" in name[13:] else 1, by_process=0.1)
    )
    group, cells = results.by_group()[1]
    again = planned(*shlex.split(command_lines.settle(results, group, cells))[3:])
    assert [cell.id for cell in again.cells] == [cells[0].id, cells[2].id]
    assert again.cells[0].setup.measure.budget_s > cells[0].setup.measure.budget_s


def test_a_precise_result_near_the_margin_is_settled_by_a_smaller_one():
    results = measured(planned("mode=eager,trace"), ScriptedTestbed(steady(eager=10.19, trace=10), by_process=0.002))
    cell = results.cells[1]
    assert (cell.stopped, cell.speedup.verdict) == ("precise", "inconclusive")
    assert "measure.margin=0.01" in command_lines.settle(results, *results.by_group()[0])


def test_progress_estimates_the_time_left_in_plain_lines():
    stream, clock = io.StringIO(), [0]
    progress = Progress(stream, lambda: clock[0])
    for clock[0], share in (0, 0), (20, 0.25), (21, 0.26):
        progress.update(share, "net")
    assert stream.getvalue() == "0%: net\n25%, about 60 s left: net\n"


def test_a_log_is_never_silent_for_ten_seconds_and_is_not_flooded():
    stream, clock = io.StringIO(), [0]
    progress = Progress(stream, lambda: clock[0])
    for clock[0] in range(30):
        progress.stage("onnx: exporting", is_timed=False)

    assert stream.getvalue().splitlines() == [f"onnx: exporting ({seconds} s so far)" for seconds in (9, 18, 27)]
